import os
import socket
import subprocess

import httpx2

from tests.support.paths import BIN, ROOT


def test_a_clerks_credit_waits_for_a_manager_and_is_traced(tmp_path):
    clerk, manager = ({"Authorization": f"Bearer {name}-token"} for name in ("clerk", "manager"))
    env = os.environ | {"CLERK_TOKEN": "clerk-token", "MANAGER_TOKEN": "manager-token"}
    with socket.create_server(("127.0.0.1", 0)) as listener, (tmp_path / "spans").open("w") as spans:
        command = [
            BIN / "uvicorn",
            "app:api",
            "--app-dir",
            ROOT / "examples" / "web_app",
            "--fd",
            str(listener.fileno()),
        ]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            subprocess.Popen(command, cwd=tmp_path, env=env, stdout=spans, pass_fds=[listener.fileno()]) as server,
            httpx2.Client(base_url=url, timeout=60) as http,
        ):
            try:
                credit = {"account": "A-1", "cents": 500}
                assert http.post("/toolplait/tools/grant_credit", json=credit).status_code == 401
                call_result = http.post("/toolplait/tools/grant_credit", json=credit, headers=clerk).json()
                assert call_result["error"]["code"] == "approval_required"
                (pending_approval,) = http.get("/inbox", headers=manager).json()
                assert pending_approval == {
                    "run": call_result["run_id"],
                    "from": "clerk",
                    "tool": "grant_credit",
                    **credit,
                }
                assert http.post(f"/inbox/{pending_approval['run']}?approve=true", headers=clerk).status_code == 403
                assert (
                    http.post(f"/inbox/{pending_approval['run']}?approve=true", headers=manager).json()["value"] == 5500
                )
            finally:
                server.terminate()
    assert "execute_tool grant_credit" in (tmp_path / "spans").read_text()
