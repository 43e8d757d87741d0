"""The wheel, built from the source package and used away from the checkout. Nothing is fetched."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tfdist.install.find_pip import find_pip

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "tests/fixtures/format-1/results"


def build(target, source, out):
    command = [sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", out]
    subprocess.run(command, cwd=source, check=True)
    (built,) = out.iterdir()
    return built


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder in which the wheel is installed, without its dependencies."""
    work = tmp_path_factory.mktemp("wheel")
    sdist = build("sdist", ROOT, work / "sdist")
    subprocess.run(["tar", "--extract", "--file", sdist], cwd=work, check=True)
    source = work / sdist.name.removesuffix(".tar.gz")
    wheel = build("wheel", source, work / "wheel")
    install = [*find_pip(work, work / "pip.log"), "install", "--no-deps", "--no-index"]
    subprocess.run([*install, "--target", work / "site", wheel], check=True)
    return work / "site"


def installed_tfdist(site, *arguments):
    # PYTHONPATH comes before the editable checkout, and the dependencies are this environment's.
    done = subprocess.run(
        [site / "bin/tfdist", *arguments],
        cwd=site.parent,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def files_under(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file())
    return {str(path) for path in paths if "__pycache__" not in path.parts}


def test_the_wheel_holds_the_whole_package_and_its_licence(site):
    studies = {f"study/ready_made/{name}" for name in files_under(ROOT / "strategies")}
    assert files_under(site / "tfdist") == files_under(ROOT / "tfdist") | studies
    assert (site / "tfdist/py.typed").is_file()
    (licence,) = site.glob("tfdist-*.dist-info/licenses/LICENSE")
    assert licence.read_text().startswith("MIT License")


def test_studies_are_found_by_name_inside_the_package(site):
    studies = json.loads(installed_tfdist(site, "studies", "--format", "json"))["studies"]
    assert {study["name"] for study in studies} == {
        path.stem for path in ROOT.glob("strategies/*.toml")
    }
    assert all(Path(study["file"]).is_relative_to(site) for study in studies)
    plan = installed_tfdist(site, "run", "quickstart", "--dry-run", "--out", "planned")
    assert "multiworker:ring" in plan


def test_a_report_has_its_templates_and_prices(site):
    page = site.parent / "report.html"
    flags = ["--instance", "aws:p3.16xlarge", "--html", page]
    installed_tfdist(site, "report", RESULTS, *flags)
    html = page.read_text(encoding="utf-8")
    assert "$24.48" in html  # that instance's price per hour
    for name in ("page.css", "page.js"):
        assert (ROOT / "tfdist/report/html/templates" / name).read_text(encoding="utf-8") in html
