"""The manual against the program: its commands parse, its flags exist and its links lead somewhere.

Nothing is run. A word in capitals, such as DIR, stands for a value and is not judged.
"""

import re
import shlex
import textwrap
from itertools import dropwhile, takewhile
from pathlib import Path

import click
import pytest
from markdown_it import MarkdownIt

from scripts import write_reference
from tests.cli.tree import COMMANDS, flags_of, help_of
from tfdist.analysis.prices.pricing import Pricing
from tfdist.cli.main import cli
from tfdist.cli.spec_flags import as_axes, single_values, take_site
from tfdist.spec.models import BLOCKS
from tfdist.spec.run_spec import OPTIONS, make_spec
from tfdist.study.study import Study
from tfdist.study.study_files import load_study
from tfdist.util.errors import InputError

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    ROOT / "notebooks/results/README.md",
]
STUDIES = sorted(ROOT.glob("strategies/*.toml"))

OTHER_PROGRAMS_FLAGS = {
    "mpirun": {"--bind-to"},
    "pip": {"--no-deps"},
    "sbatch": {"--gres", "--gpus-per-node", "--gpus-per-task", "--ntasks-per-node"},
    "tensorboard": {"--logdir"},
    "examples/train.py": {"--dropout"},
}
"""The flags of the project's own scripts need no entry: they are read from the scripts."""

# Programs that are given a command to start.
STARTERS = {"env", "horovodrun", "mpirun", "nohup", "python", "python3", "srun", "taskset", "time"}
FLAG = re.compile(r"(?<![\w#-])--[a-z][\w-]*\w")
WORDS_A_MINUTE = 180
MARKDOWN = MarkdownIt().enable("table")


def inline_tokens(page):
    return [child for token in MARKDOWN.parse(page) for child in token.children or ()]


def shell_lines(page):
    for block in MARKDOWN.parse(page):
        if block.type in ("fence", "code_block") and block.info not in ("python", "toml", "csv"):
            for line in block.content.replace("\\\n", " ").splitlines():
                if block.info != "console" or line.startswith("$ "):
                    yield line.strip().removeprefix("$ ")


def comments_of(study):
    """As Markdown, in which a line that begins with tfdist is a block of code."""
    comments = "\n".join(re.findall(r"^\s*# ?(.*)", study, re.MULTILINE))
    return re.sub(r"^ *(tfdist (?:.*\\\n)*.*)", r"\n    \1\n", comments, flags=re.MULTILINE)


def tfdist_arguments(line):
    """The words after `tfdist`, for each time that a line of shell starts it."""
    for part in re.split(r"&&|; | \| |[<$]\(|\)", line.partition(" #")[0]):
        if "tfdist " not in part:
            continue
        try:
            words = shlex.split(part)
        except ValueError:  # a quote that the split above cut in two
            words = shlex.split(part.replace("'", "").replace('"', ""))
        words = list(dropwhile(lambda word: re.match(r"\w+=", word), words))
        names = [Path(word).name for word in words]
        if "tfdist" in names and names[0] in {"tfdist", *STARTERS}:
            after = words[names.index("tfdist") + 1 :]
            yield list(takewhile(lambda word: not re.match(r"\d?[>&]", word), after))


def parse(words, *, whole):
    """The command's name and its values. A mention in a sentence need not be `whole`."""
    # A synopsis marks what is optional, and lists choices of which the first will do.
    words = [word.strip("[]").partition("|")[0] for word in words if word not in ("...", "…")]
    name, command = "tfdist", cli
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        child = command.get_command(click.Context(command), words[0])
        if child is None:
            raise InputError(f"{name} has no command {words[0]}.")
        name, command, words = f"{name} {words[0]}", child, words[1:]
    flags = flags_of(command)
    ours = takewhile(lambda word: word != "--", words)
    for flag in (word.partition("=")[0] for word in ours if word.startswith("--")):
        if flag not in flags and "--sbatch-option" not in words:
            raise InputError(f"{name} has no flag {flag}.")
    if isinstance(command, click.Group) or "--help" in words:
        return name, {}
    unfilled = {
        n for n in range(1, len(words)) if words[n - 1] in flags and is_placeholder(words[n])
    }
    words = [word for n, word in enumerate(words) if not {n, n + 1} & unfilled]
    try:
        return name, command.make_context(name, words).params
    except (click.MissingParameter, click.BadOptionUsage):
        if whole:
            raise
        return name, {}


def is_placeholder(word):
    return bool(re.fullmatch(r"[A-Z][A-Z_,]*(\.\w+)?(\.\.\.)?", word))


def check_values(name, values):
    """What the command itself would check before it starts work."""
    options = {key: value for key, value in values.items() if key in {*OPTIONS, "mode"}}
    if name in ("tfdist train", "tfdist tune", "tfdist data preview"):
        Study.single(single_values(options), pytest.fail)
    elif name in ("tfdist scale", "tfdist run", "tfdist allreduce", "tfdist doctor"):
        study = values.get("study")
        shipped = study and not is_placeholder(study) and not study.endswith(".toml")
        (load_study(study) if shipped else Study()).overridden(as_axes(options)).expand()
    elif (model := values.get("model")) and not is_placeholder(model) and model not in BLOCKS:
        make_spec({"model": model})
    for dataset in filter(None, [*values.get("datasets", ()), values.get("name")]):
        if not is_placeholder(dataset):
            make_spec({"dataset": dataset})
    take_site(dict(values))
    instances = values.get("instance") or ()
    if not values.get("prices"):
        for instance in [instances] if isinstance(instances, str) else instances:
            Pricing.of(instance=instance)


def bad_commands(page):
    lines = [(line, True) for line in shell_lines(page)]
    lines += [(span.content, False) for span in inline_tokens(page) if span.type == "code_inline"]
    found = []
    for line, whole in lines:
        for words in tfdist_arguments(line):
            try:
                check_values(*parse(words, whole=whole))
            except (InputError, click.ClickException) as error:
                found.append(f"{line}: {error}")
    return found


def unknown_flags(page):
    scripts = (path for path in ROOT.glob("scripts/**/*") if path.suffix in ("", ".py"))
    known = {flag for path in scripts if path.is_file() for flag in FLAG.findall(path.read_text())}
    known.update(*map(flags_of, COMMANDS.values()), *OTHER_PROGRAMS_FLAGS.values())
    return sorted(set(FLAG.findall(page)) - known)


def anchors_of(page):
    """As GitHub makes them from the headings."""
    tokens = MARKDOWN.parse(page)
    titles = (
        tokens[n + 1].content for n, token in enumerate(tokens) if token.type == "heading_open"
    )
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(path):
    targets = (token.attrGet("href") or token.attrGet("src") for token in inline_tokens(text(path)))
    found = []
    for target in (target for target in targets if target and "://" not in target):
        file, _, anchor = target.partition("#")
        linked = path.parent / file if file else path
        if not linked.exists() or (anchor and anchor not in anchors_of(text(linked))):
            found.append(target)
    return found


def text(path):
    content = path.read_text(encoding="utf-8")
    return comments_of(content) if path.suffix == ".toml" else content


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A folder with the scripts and studies of a clone, and no others for an example to name."""
    for name in ("examples", "strategies"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("path", PAGES + STUDIES, ids=lambda path: str(path.relative_to(ROOT)))
def test_a_page_agrees_with_the_program(path, clone):
    assert bad_commands(text(path)) == []
    assert unknown_flags(text(path)) == [], "another program's? Add it to OTHER_PROGRAMS_FLAGS"
    assert broken_links(path) == []


def test_the_generated_pages_are_those_of_the_declarations():
    stale = [path.name for path, page in write_reference.pages().items() if text(path) != page]
    assert stale == [], "run python -m scripts.write_reference"


def test_the_tutorial_and_the_guides_can_be_read_in_half_an_hour():
    pages = [ROOT / "docs/tutorial.md", *ROOT.glob("docs/guides/*.md")]
    assert sum(len(text(page).split()) for page in pages) <= 30 * WORDS_A_MINUTE


def test_the_readme_links_to_every_page():
    links = {token.attrGet("href") for token in inline_tokens(text(ROOT / "README.md"))}
    assert {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")} <= links


@pytest.mark.parametrize("name", COMMANDS)
def test_a_help_agrees_with_the_program(name, clone):
    """At this width most examples go on over several lines."""
    shown = help_of(name, width=50)
    examples = re.search(r"^Examples?:\n((?: .*\n)+)", shown, re.MULTILINE)[1]
    assert name in examples
    assert bad_commands(textwrap.indent(examples, "  ")) == []
    assert unknown_flags(shown) == []


@pytest.mark.parametrize(
    "page",
    [
        "    tfdist trian",
        "    tfdist data prepar mnist",
        "    tfdist data prepare mnst",
        "    tfdist report",
        "    tfdist report results --format yaml",
        "    tfdist report results --instance aws:p9.huge",
        "    tfdist scale --model resnet20 \\\n        --strategy mirrored,horovd",
        "    tfdist scale --launcher pbs",
        "    tfdist train --devices 1,2",
        "    tfdist run quikstart",
        "    tfdist run quickstart --max-time soon",
        "    tfdist inspect resnet21",
        "    cd x && A=1 srun -N2 .venv/bin/tfdist train --steps many > log",
        "```console\n$ tfdist train --batch_size 8\n```",
        "Use `tfdist report --dry-run`.",
        comments_of("# Try:\n# tfdist run quickstart --model lenet\nsteps = 1"),
    ],
)
def test_a_wrong_command_is_found(page):
    assert len(bad_commands(page)) == 1


def test_a_wrong_flag_or_link_is_found(tmp_path):
    assert unknown_flags("Give `--steps`, `--no-exclusive` or `--stepz`.") == ["--stepz"]
    (tmp_path / "b.md").write_text("# The `b` page\n")
    (tmp_path / "a.md").write_text("[1](b.md#the-b-page) [2](b.md#gone) ![3](c.png) [4](#up)")
    assert broken_links(tmp_path / "a.md") == ["b.md#gone", "c.png", "#up"]
