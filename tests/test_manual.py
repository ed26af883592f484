import runpy

from tests.support.markdown import ROOT, run_blocks


def test_the_readme_works_as_typed(start_service):
    assert run_blocks("README.md", start_service(fit_workers=1))


def test_the_example_file_is_what_its_script_writes():
    script = runpy.run_path(str(ROOT / "examples" / "make_sales.py"))
    assert script["sales"]() == (ROOT / "examples" / "sales.csv").read_text()
