"""Every allowed module works in a confined worker, which cannot import anything from disk."""

import ast
import pkgutil
import subprocess
import sys
from importlib.util import find_spec, resolve_name
from pathlib import Path

import pytest

from tests.sandbox.harness import open_harness
from tests.sandbox.test_boundary import create_unrestricted_code_mode
from tests.sandbox.test_language import run_in_unconfined_python

if sys.platform != "linux":
    pytest.skip("the cpython backend needs Linux", allow_module_level=True)

from toolplait_sandbox.worker.modules import ALLOWED_MODULES
from toolplait_sandbox.worker.preloading import BLOCKED_MODULES

requires_python_315 = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")

# One use of each module, bound to `m`. Where a module has a deferred import, the use reaches it.
USAGE = {
    "__future__": "m.annotations.optional",
    "abc": "type('A', (m.ABC,), {}).__abstractmethods__",
    "annotationlib": "def f(x: list[int]): ...\nm.get_annotations(f, format=m.Format.STRING)",
    "argparse": "p = m.ArgumentParser('p')\np.add_argument('-n', type=int)\np.parse_args(['-n1']), p.format_help()",
    "array": "m.array('i', [1, 2]).tobytes()",
    "ast": "m.dump(m.parse('a + 1'), indent=1), m.unparse(m.parse('a+1'))",
    "asyncio": "m.run(m.wait_for(m.sleep(0, 1), 5))",
    "base64": "m.b85encode(b'abc'), m.b32encode(b'abc')",
    "binascii": "m.crc32(b'abc')",
    "bisect": "m.bisect([1, 3], 2)",
    "bz2": "m.decompress(m.compress(b'abc'))",
    "calendar": "m.month(2026, 2)",
    "cmath": "m.sqrt(-1)",
    "codecs": "[m.encode('a', name) for name in ('idna', 'utf-16', 'cp1252', 'shift_jis', 'rot13')]",
    "collections": "m.Counter('aab').most_common(1), m.UserDict(a=1).copy(), m.namedtuple('P', 'x')(1)",
    "collections.abc": "isinstance([], m.Sequence)",
    "colorsys": "m.rgb_to_hsv(1, 0, 0)",
    "compression": "import compression.zstd\nm.zstd.decompress(m.zstd.compress(b'abc'))",
    "compression.zstd": "m.ZstdDecompressor().decompress(m.compress(b'abc'))",
    "concurrent": "import concurrent.futures\nm.futures.Future().done()",
    "concurrent.futures": "m.ThreadPoolExecutor().submit(abs, -1).result()",
    "configparser": "p = m.ConfigParser()\np.read_string('[a]\\nb = 1')\np.getint('a', 'b')",
    "contextlib": "@m.contextmanager\ndef c(): yield\n@c()\ndef f(): return 1\nf()",
    "contextvars": "m.ContextVar('v', default=1).get()",
    "copy": "m.deepcopy({'a': [{1}]})",
    "csv": "m.Sniffer().sniff('a;b\\n1;2').delimiter",
    "dataclasses": "m.asdict(m.make_dataclass('P', ['x'])({1}))",
    "datetime": "m.datetime.strptime('2026-02-03', '%Y-%m-%d').strftime('%A')",
    "decimal": "format(m.Decimal('-0.001'), 'z.2f')",
    "difflib": "list(m.unified_diff(['a'], ['b'])), m.HtmlDiff().make_table(['a'], ['b'])",
    "email": "m.message_from_string('To: a\\n\\nb').as_string()",
    "email.errors": "m.MessageError('a')",
    "email.header": "m.Header('é', 'utf-8').encode()",
    "email.message": "message = m.EmailMessage()\nmessage.set_content('é')\nmessage.as_bytes()",
    "email.mime": "import email.mime.text\nm.text.MIMEText('a').as_string()",
    "email.mime.application": "m.MIMEApplication(b'a').as_string()",
    "email.mime.base": "m.MIMEBase('a', 'b').as_string()",
    "email.mime.multipart": "m.MIMEMultipart(boundary='b').as_string()",
    "email.mime.text": "m.MIMEText('é').as_string()",
    "email.parser": "m.BytesParser().parsebytes(b'To: a\\n\\nb')['to']",
    "email.policy": "m.default.header_factory('to', 'A <a@example.com>').addresses",
    "email.utils": "m.parsedate_to_datetime('3 Feb 2026 10:00 +0000'), m.formataddr(('é', 'a@example.com'))",
    "enum": "list(m.Flag('F', 'A B')(3))",
    "errno": "m.errorcode[2]",
    "fnmatch": "m.filter(['a.py', 'b'], '*.py')",
    "fractions": "format(m.Fraction('1/3'), '.3f')",
    "functools": "m.singledispatch(abs)(-1)",
    "gc": "m.collect() >= 0",
    "graphlib": "list(m.TopologicalSorter({1: [2]}).static_order())",
    "gzip": "m.decompress(m.compress(b'abc'))",
    "hashlib": "[m.new(name, b'a').hexdigest() for name in ('md5', 'sha256', 'sha3_256', 'blake2b')]",
    "heapq": "m.nlargest(2, [1, 3, 2])",
    "hmac": "m.new(b'k', b'a', 'sha256').hexdigest()",
    "html": "m.unescape('&eacute;')",
    "html.entities": "m.name2codepoint['amp']",
    "html.parser": "p = m.HTMLParser()\np.feed('<a href=b>c')\np.get_starttag_text()",
    "http": "m.HTTPStatus(404).phrase",
    "http.cookies": "m.SimpleCookie('a=b').output()",
    "importlib": "m.import_module('json').dumps(1)",
    "importlib.util": "m.find_spec('json').name",
    "inspect": "m.signature(lambda a, b=1: 0), m.signature(divmod)",
    "io": "m.TextIOWrapper(m.BytesIO(b'a'), encoding='utf-8-sig').read()",
    "ipaddress": "m.ip_network('192.0.2.0/30').num_addresses",
    "itertools": "list(m.batched('abc', 2))",
    "json": "m.dumps(m.loads('[1]'), indent=1)",
    "json.decoder": "m.JSONDecoder().raw_decode('1 x')",
    "json.encoder": "m.JSONEncoder().encode('é')",
    "keyword": "m.iskeyword('if')",
    "locale": "m.format_string('%d', 1000)",
    "logging": "m.Formatter('%(message)s').format(m.makeLogRecord({'msg': 'a'}))",
    "lzma": "m.decompress(m.compress(b'abc'))",
    "math": "len(str(m.factorial(1000))), m.factorial(20000) // m.factorial(10000) % 7",
    "math.integer": "m.isqrt(17)",
    "mimetypes": "m.guess_type('a.json')",
    "numbers": "isinstance(1, m.Real)",
    "operator": "m.attrgetter('real')(1)",
    "os": "m.fspath('a'), len(m.urandom(4))",
    "os.path": "m.commonpath(['/a/b', '/a/c'])",
    "pathlib": "m.PurePosixPath('a/b.py').match('*.py'), m.PurePosixPath('a/b').full_match('**')",
    "platform": "m.python_version(), m.python_implementation()",
    "posixpath": "m.normpath('a/../b')",
    "pprint": "m.pformat({'a': list(range(40))})",
    "queue": "m.PriorityQueue().empty()",
    "quopri": "m.encodestring('é'.encode())",
    "random": "m.Random('seed').sample(range(9), 3)",
    "re": r"m.sub(r'(\N{DIGIT ONE})', r'\1\1', 'a1')",
    "reprlib": "m.repr(list(range(99)))",
    "secrets": "len(m.token_urlsafe(6))",
    "shlex": "m.split('a \"b c\"'), m.quote('a b')",
    "sqlite3": "c = m.connect(':memory:')\nc.execute('create table t(a)')\nlist(c.iterdump())",
    "statistics": "m.stdev([1, 2, 4]), m.NormalDist().cdf(1)",
    "string": "m.Template('$a').substitute(a=1)",
    "string.templatelib": "isinstance(t'a{1}', m.Template), t'a{1}'.values",
    "struct": "m.pack('>H', 1)",
    "sys": "m.version_info[:2]",
    "tarfile": "import io\nb = io.BytesIO()\nm.open(None, 'w:gz', b).close()\nb.seek(0)\nlist(m.open(fileobj=b))",
    "textwrap": "m.fill('a b c', 3)",
    "threading": "m.Lock().acquire()",
    "time": "m.strptime('2026', '%Y').tm_year",
    "timeit": "m.timeit(int, number=1) >= 0",
    "token": "m.tok_name[1]",
    "tokenize": "import io\n[token.string for token in m.generate_tokens(io.StringIO('a + 1').readline)]",
    "tomllib": "m.loads('a = 1.5\\nb = 2026-02-03')",
    "traceback": "try:\n    ''.uper\nexcept AttributeError as error:\n    lines = m.format_exception(error)\nlines[-1]",
    "types": "m.SimpleNamespace(a=1)",
    "typing": "class P(m.NamedTuple):\n    x: 'list[int]'\nm.get_type_hints(P)",
    "unicodedata": "m.name('é')",
    "unittest": "import io\nclass T(m.TestCase):\n    def test_a(self):\n        with self.assertLogs():\n"
    "            self.assertEqual('a', 'b')\n"
    "len(m.TextTestRunner(io.StringIO()).run(m.defaultTestLoader.loadTestsFromTestCase(T)).failures)",
    "urllib": "import urllib.parse\nm.parse.quote('é')",
    "urllib.error": "m.URLError('a')",
    "urllib.parse": "m.urlsplit('http://é.example/a').hostname, m.urlencode({'a': [1]}, True)",
    "uuid": "m.uuid5(m.NAMESPACE_DNS, 'a'), m.uuid4().version, m.uuid7().version",
    "warnings": "m.formatwarning('a', UserWarning, 'f', 1)",
    "weakref": "len(m.WeakSet())",
    "xml": "import xml.sax.saxutils\nm.sax.saxutils.escape('<')",
    "xml.dom": "m.getDOMImplementation('minidom').createDocument(None, 'a', None).toxml()",
    "xml.dom.minidom": "m.parseString('<a><b/></a>').toprettyxml()",
    "xml.etree": "import xml.etree.ElementTree\nm.ElementTree.tostring(m.ElementTree.Element('a'))",
    "xml.etree.ElementTree": "m.fromstring('<a><b>c</b></a>').findtext('.//b')",
    "xml.sax": "m.parseString(b'<a/>', m.ContentHandler())",
    "xml.sax.saxutils": "m.quoteattr('<')",
    "zipfile": "import io\nz = m.ZipFile(io.BytesIO(), 'w', m.ZIP_DEFLATED)\nz.writestr('a', 'b')\nz.read('a')",
    "zlib": "m.decompress(m.compress(b'abc'))",
    "zoneinfo": "m.ZoneInfo('UTC').utcoffset(None)",
}


@pytest.mark.parametrize("name", ALLOWED_MODULES)
async def test_allowed_module_returns_the_same_value_as_unconfined_python(cpython, name):
    try:
        pkgutil.resolve_name(f"{name}:")
    except ImportError:
        assert "Only pure standard modules" in (await cpython.get_error(f"import {name} as m\nm")).message
        return
    *statements, expression = USAGE[name].split("\n")
    code = "\n".join([f"import {name} as m", *statements, f"repr(({expression}))"])
    assert (await cpython.run_code(code)).unwrap() == run_in_unconfined_python(code)


def collect_imports(module_name):
    """Return the imports of `module_name`.

    This parses source, whereas the product reads bytecode, so that a change to either cannot hide an import.
    """
    try:
        spec = find_spec(module_name)
    except ValueError, ImportError:
        return set()
    path = spec and (getattr(spec.loader_state, "filename", None) or spec.origin)
    if not path or not path.endswith(".py"):
        return set()
    tree = ast.parse(Path(path).read_bytes())
    # Imports under a top-level condition or `try` ran, or were permanently skipped, when the module was loaded.
    statements = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)]
    names = set()
    for node in (*statements, *(child for function in functions for child in ast.walk(function))):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.add(resolve_name("." * node.level + (node.module or ""), spec.parent))
    return names


async def test_every_deferred_import_of_a_loaded_module_is_preloaded():
    async with open_harness(create_unrestricted_code_mode()) as harness:
        loaded = set(await harness.get_value("import sys\n[name for name, module in sys.modules.items() if module]"))
    importers = {name for name in loaded if name.partition(".")[0] in sys.stdlib_module_names} - set(BLOCKED_MODULES)
    assert {"difflib", "tomllib._parser", "os"} <= importers
    blocked_prefixes = tuple(f"{name}." for name in BLOCKED_MODULES)
    missing = {name for importer in importers for name in collect_imports(importer)} - loaded
    candidates = sorted(name for name in missing if not f"{name}.".startswith(blocked_prefixes))
    # The rest belong to other platforms, so that no interpreter here can import them.
    script = "import sys\nfor name in sys.argv[1:]:\n  try: __import__(name); print(name)\n  except ImportError: pass"
    assert subprocess.check_output([sys.executable, "-S", "-c", script, *candidates], text=True).split() == []


async def test_default_backend_on_linux_is_the_kernel_backend():
    async with open_harness() as harness:
        status = await harness.code.get_status()
    assert status["backend"] == "cpython"
    assert "seccomp" in status["layers"]


@pytest.mark.parametrize(
    ("library_source", "expected"),
    [
        ("raise AttributeError('no memfd_create')", "AttributeError: no memfd_create"),
        ("raise RuntimeError('Unable to find libseccomp')", "install libseccomp2"),
        ("import os\nos.write(2, b'fatal start-up error')\nos._exit(1)", "fatal start-up error"),
    ],
)
async def test_backend_that_cannot_start_reports_the_cause(tmp_path, monkeypatch, library_source, expected):
    (tmp_path / "pyseccomp.py").write_text(library_source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "pyseccomp", raising=False)
    monkeypatch.setattr(
        "toolplait_sandbox.cpython.fork_server_client._LIBRARIES", ("pyseccomp", "toolplait_sandbox", "msgspec")
    )
    async with open_harness(backend="cpython") as harness:
        error = await harness.get_error("1")
    assert error.code == "unavailable"
    assert expected in error.message
    assert ("seccomp" in error.message) == ("seccomp" in library_source)


@requires_python_315
async def test_lazy_import_statement_works(harness):
    assert await harness.get_value("lazy import json\nlazy from math import floor\njson.dumps(floor(1.5))") == "1"


@requires_python_315
async def test_attribute_access_reads_a_frozendict_key(cpython):
    code = "row = frozendict(id=1, inner=frozendict(id=2))\n[row.id, row.inner.id, getattr(row, 'id'), row]"
    assert await cpython.get_value(code, session="frozen") == [1, 2, 1, {"id": 1, "inner": {"id": 2}}]
    assert await cpython.get_value("row.id", session="frozen") == 1
