import ast
import re
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from matplotlib.figure import Figure
from nbclient import NotebookClient

import tfdist
from tests.records import make_record, save_records
from tfdist.study.study_files import load_study

FOLDER = Path(__file__).parents[2] / "notebooks"
MEASURING = "script-to-recommendation"
READING = sorted({path.stem for path in FOLDER.glob("*.ipynb")} - {MEASURING})

# In a notebook, a warning would stand in red below its cell.
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")


def read(name):
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    code = "\n".join(cell.source for cell in cells)
    assert set(re.findall(r"\btfdist\.(\w+)", code)) <= set(tfdist.__all__)
    return notebook, cells, code


def figures_shown_by(name, results=None):
    """Run the cells in this process, and check the value that each would show."""
    _, cells, code = read(name)
    assert "%matplotlib inline" in code  # Without it, a kernel shows a figure as one line of text.
    (line,) = re.findall(r"^RESULTS = .*", code, re.MULTILINE)
    folder = results or FOLDER / line.split('"')[1]
    names, shown = {}, []
    for cell in cells:
        source = cell.source.replace("%matplotlib inline", "")
        *body, last = ast.parse(source.replace(line, f"RESULTS = {str(folder)!r}")).body
        exec(compile(ast.Module(body, []), name, "exec"), names)
        shown.append(eval(compile(ast.Expression(last.value), name, "eval"), names))

    tables = [value for value in shown if isinstance(value, pd.DataFrame)]
    assert tables
    for table in tables:
        assert not table.empty
        # No strategy need be surely the fastest, and one size alone has no efficiency.
        one_size = "devices" in table and table["devices"].nunique() == 1
        assert set(table.columns[table.isna().all()]) <= {"fastest", *["efficiency"] * one_size}
    figures = [value for value in shown if isinstance(value, Figure)]
    assert len(figures) == code.count(".figure(")
    for figure in figures:
        said = [text.get_text() for text in figure.texts]
        assert "There is nothing to draw." not in said
        assert any(axes.has_data() for axes in figure.axes), said
    return figures


def made_up_runs(name, gpus):
    """One run of each point, on nodes of eight. The last is skipped, and one before diverges."""
    study = load_study(name)
    specs = (study.for_gpus(gpus) if study.if_gpus else study).timed().expand()
    for index, spec in enumerate(specs):
        options = spec.model_dump(exclude_defaults=True)
        devices = options.setdefault("devices", 8 * (spec.nodes or 1) if spec.nodes else 1)
        nodes = options.setdefault("nodes", -(-devices // 8))
        if spec.strategy == "auto":
            options["effective"] = {"strategy": "multiworker" if nodes > 1 else "mirrored"}
        if spec.epochs:
            options["curve"] = [0.9 - 0.001 * index - 0.5 / n for n in range(1, spec.epochs + 1)]
        if index == len(specs) - 1:
            options |= {"status": "skipped", "reason": "there are too few GPUs"}
        elif index == len(specs) - 2 and len(specs) > 3:
            options |= {"status": "failed", "failure_kind": "diverged", "reason": "the loss is NaN"}
            options |= {"curve": [0.2, 0.1]} if spec.epochs else {}
        compute = 0.1 / (devices if spec.mode == "strong" else 1)
        yield make_record(compute + 0.001 * (devices + index), **options)


@pytest.mark.parametrize("name", READING)
def test_a_notebook_shows_its_tables_and_figures_for_the_recorded_results(name):
    for figure in figures_shown_by(name):
        figure.draw_without_rendering()


@pytest.mark.parametrize(
    ("name", "study", "gpus"),
    [
        ("strong-vs-weak", "strong-vs-weak", 8),
        ("all-reduce", "mirrored-allreduce", 8),
        ("all-reduce", "multiworker-allreduce", 16),
        ("large-batch-accuracy", "imagenet-large-batch", 32),
        ("cost", "quickstart", 0),
        ("cost", "quickstart", 1),
        ("cost", "quickstart", 2),
    ],
)
def test_a_notebook_works_on_the_output_of_the_study_that_it_names(name, study, gpus, tmp_path):
    assert re.search(rf"`(tfdist run )?{study}[ `]", read(name)[0].cells[0].source)
    figures_shown_by(name, save_records(made_up_runs(study, gpus), tmp_path))


@pytest.mark.slow
def test_a_script_is_taken_to_a_recommendation_in_a_real_kernel(tmp_path):
    notebook, cells, code = read(MEASURING)
    length = "SECONDS, REPEATS = 5, 3"
    (cell,) = (cell for cell in cells if length in cell.source)
    cell.source = cell.source.replace(length, "SECONDS, REPEATS = 0.2, 1")
    for cell in cells:  # The first measurement has already run on one device.
        cell.source = cell.source.replace("devices=[1, 2]", "devices=2")

    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in cells for output in cell.outputs]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    images = sum("image/png" in output.get("data", {}) for output in outputs)
    assert images == code.count(".figure(")
    recommended, shortlist = ("".join(one.text for one in cell.outputs) for cell in cells[-2:])
    assert recommended.startswith("Cheapest within")
    assert shortlist.startswith("Worth trying")
    assert re.search(r"tfdist train --script \S*work/train.py .*--epochs 50", recommended)
    assert re.search(r"\$\d", recommended)
    assert re.search(r"tfdist \w+ .*work/train.py .*--instance \w+:\S+", shortlist)
