import pytest
from toolplait import Caller, ConfigError, Engine
from toolplait.sources.builtin import search_tools

from tests.search.catalogs import MutableSource, create_tool, get_tool_names

pytest.importorskip("onnxruntime", reason="the hybrid extra is not installed")

from toolplait.search.embedding import MODEL_VARIABLE, TextEmbedder

TOOLS = [
    create_tool("list_orders", "List purchases."),
    create_tool("get_forecast", "Weather for a city."),
    create_tool("play_song", "Start some music."),
]
WEATHER_QUERY = "will I need an umbrella tomorrow"


@pytest.fixture(autouse=True)
def isolate_vector_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("toolplait.search.embedding.user_cache_path", lambda _: tmp_path)


@pytest.fixture
def embedded_texts(monkeypatch):
    texts, embed = [], TextEmbedder.embed_text
    monkeypatch.setattr(TextEmbedder, "embed_text", lambda self, text: texts.append(text) or embed(self, text))
    return texts


@pytest.mark.full
async def test_semantic_search_returns_only_tools_allowed_for_caller():
    async with Engine(*TOOLS, search="hybrid") as engine:
        assert get_tool_names(await engine.search(WEATHER_QUERY, 1)) == ["get_forecast"]
        assert get_tool_names(await engine.search(WEATHER_QUERY, caller=Caller("ann", ("play_*",)))) == ["play_song"]


@pytest.mark.full
async def test_an_engine_without_a_store_keeps_no_vectors_on_disk(tmp_path):
    async with Engine(*TOOLS, search="hybrid") as engine:
        assert await engine.search(WEATHER_QUERY)
    assert not list(tmp_path.iterdir())


@pytest.mark.full
async def test_only_new_tools_are_embedded_even_by_another_engine(embedded_texts, tmp_path):
    async with Engine(*TOOLS[:2], search="hybrid", store=tmp_path / "one.db") as engine:
        await engine.search(WEATHER_QUERY)
    embedded_texts.clear()
    source = MutableSource()
    async with Engine(*TOOLS[:2], source, search="hybrid", store=tmp_path / "another.db") as engine:
        await engine.search(WEATHER_QUERY)
        source.publish(TOOLS[2:])
        assert get_tool_names(await engine.search("jazz", 1)) == ["play_song"]
    assert embedded_texts == [WEATHER_QUERY, "play song: Start some music.", "jazz"]


@pytest.mark.full
async def test_corrupt_vector_cache_does_not_fail_search(tmp_path, caplog):
    (tmp_path / "vectors.db").write_text("not a database" * 20)
    async with Engine(*TOOLS, search="hybrid", store=tmp_path / "store.db") as engine:
        assert get_tool_names(await engine.search(WEATHER_QUERY, 1)) == ["get_forecast"]
    assert "safe to delete" in caplog.text


@pytest.mark.full
async def test_a_model_gets_keyword_results_while_the_catalog_is_embedded(monkeypatch, caplog):
    monkeypatch.setattr(search_tools, "_EMBEDDING_TIMEOUT", 0)
    async with Engine(*TOOLS, search="hybrid") as engine:
        result = await engine.call("search_tools", {"query": "weather"})
        assert [hit["name"] for hit in result.value["tools"]] == ["get_forecast"]
        assert "only keywords" in caplog.text
        assert get_tool_names(await engine.search(WEATHER_QUERY, 1)) == ["get_forecast"]


async def test_missing_embedding_model_reports_hint_and_falls_back_to_keywords(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv(MODEL_VARIABLE, str(tmp_path))
    async with Engine(*TOOLS, search="hybrid") as engine:
        with pytest.raises(ConfigError, match=r"could not load the model(.|\n)*search: keyword"):
            await engine.search(WEATHER_QUERY)
        result = await engine.call("search_tools", {"query": "weather"})
    assert result.value["tools"][0]["name"] == "get_forecast"
    assert MODEL_VARIABLE in caplog.text
