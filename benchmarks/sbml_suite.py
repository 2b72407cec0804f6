"""Runs the SBML Test Suite's semantic cases, and BioModels files against libRoadRunner.

    python benchmarks/sbml_suite.py                       # every tenth model
    python benchmarks/sbml_suite.py --every 1             # everything, in some minutes
    python benchmarks/sbml_suite.py --tag EventPriority   # cases with a tag
    python benchmarks/sbml_suite.py 00026 BIOMD0000000012 # by name, or the start of one
    python benchmarks/sbml_suite.py --through rxn         # after conversion to .rxn; or sbml

Each model is right, refused (rxnc raised an error of its own) or wrong. The exit status is 1 if
any is wrong. A model that libRoadRunner cannot run is unchecked.
"""

import argparse
import csv
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import rxnc
from rxnc.compiler.formats.sbml import read_sbml, write_sbml

DATA = Path(__file__).parents[2] / "shared" / "data"
TIME_LIMIT = 60
# BioModels files do not say how long to run them.
HORIZON, POINTS = 100, 101
TIGHT_RTOL, AGREEMENT = 1e-10, 1e-5


def convert(path, through, scratch):
    if through == "sbml":
        write_sbml(read_sbml(path), path := Path(scratch, "converted.xml"))
    elif through == "rxn":
        from rxnc.compiler.syntax.printer import format_model

        text = format_model(read_sbml(path))
        (path := Path(scratch, "converted.rxn")).write_text(text, encoding="utf-8")
    return path


def settings_of(case):
    lines = (line.partition(":") for line in (case / "settings.txt").read_text().splitlines())
    return {key: [x.strip() for x in text.split(",") if x.strip()] for key, _, text in lines}


def worst_miss(got, want, allowed, names, times):
    """None if all agree, where NaN agrees with NaN and an infinity with itself."""
    with np.errstate(all="ignore"):
        agrees = (got == want) | (np.isnan(got) & np.isnan(want))
        agrees |= np.isfinite(want) & (np.abs(got - want) <= allowed)
        excess = np.where(agrees, -1, np.nan_to_num(np.abs(got - want) / allowed, nan=np.inf))
    if agrees.all():
        return None
    row, column = np.unravel_index(excess.argmax(), excess.shape)
    return (
        f"{names[column]} at time {times[row]:g} is {got[row, column]:.9g}, "
        f"not {want[row, column]:.9g}"
    )


def check_case(case, path, **options):
    """What is wrong with rxnc's answer for the model at `path`, if anything."""
    settings = settings_of(case)
    start, duration, steps, absolute, relative = (
        float(settings[key][0]) for key in ("start", "duration", "steps", "absolute", "relative")
    )
    model = rxnc.load(path)
    units = {name: unit for unit in ("amount", "concentration") for name in settings[unit]}
    record = [
        f"{units[name]}(`{name}`)"
        if name in units and name in model.program.model.locations
        else f"`{name}`"
        for name in settings["variables"]
    ]
    result = model.simulate(
        until=start + duration, first=start, points=int(steps) + 1, record=record, seed=1, **options
    )
    with (case / "results.csv").open(newline="") as file:
        want = np.array([row for row in csv.reader(file) if row][1:], float)[:, 1:]
    got = np.column_stack([result.mean[text] for text in record])
    return worst_miss(got, want, absolute + relative * np.abs(want), record, result.time)


class NoReference(Exception):
    pass


def roadrunner_path(path, names, until=HORIZON, points=POINTS):
    """Each name with the meaning that it has in the file's mathematics."""
    import roadrunner

    roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)
    locations = read_sbml(path).locations
    selections = [f"[{n}]" if n in locations and not locations[n].is_amount else n for n in names]
    try:
        peer = roadrunner.RoadRunner(str(path))
        peer.integrator.maximum_num_steps = 10**6
        peer.integrator.relative_tolerance = TIGHT_RTOL / 10
        peer.integrator.absolute_tolerance = 1e-16
        return np.array(peer.simulate(0, until, points, selections))
    except RuntimeError as failure:
        raise NoReference(f"libRoadRunner: {failure}") from None


def check_biomodel(original, path, through, **options):
    """A written SBML file is run by libRoadRunner too, so that rxnc's reader has no say."""
    names = read_sbml(original).default_record
    if through == "sbml":
        got = roadrunner_path(path, names)
    else:
        options = {"rtol": TIGHT_RTOL, **options}
        result = rxnc.load(path).simulate(
            until=HORIZON, points=POINTS, record=[f"`{name}`" for name in names], **options
        )
        got = np.column_stack(list(result.mean.values()))
    want = roadrunner_path(original, names)
    scale = np.nan_to_num(np.abs(want)).max(axis=0)
    allowed = np.broadcast_to(AGREEMENT * scale + 1e-12 * scale.max(), want.shape)
    return worst_miss(got, want, allowed, names, np.linspace(0, HORIZON, POINTS))


def judge(source, through=None, **options):
    """The verdict on a case's folder or a BioModels file, and the reason for it."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            if source.is_dir():
                miss = check_case(
                    source, convert(source / "model.xml", through, scratch), **options
                )
            else:
                miss = check_biomodel(source, convert(source, through, scratch), through, **options)
    except rxnc.RxnError as refusal:
        return "refused", str(refusal)
    except NoReference as failure:
        return "unchecked", str(failure)
    return ("wrong", miss) if miss else ("right", "")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="cases or BioModels files, or their first letters")
    parser.add_argument("--tag", action="append", help="only cases with one of these tags")
    parser.add_argument("--every", type=int, help="only every n-th model")
    parser.add_argument("--through", choices=["rxn", "sbml"], help="convert each model first")
    parser.add_argument("--rtol", type=float, help="instead of the default")
    parser.add_argument("--data", type=Path, default=DATA, help="holds sbml-semantic, biomodels")
    arguments = parser.parse_args()
    options = {"time_limit": TIME_LIMIT} | ({"rtol": arguments.rtol} if arguments.rtol else {})

    def is_chosen(source):
        if arguments.names and not source.name.startswith(tuple(arguments.names)):
            return False
        if not arguments.tag:
            return True
        settings = settings_of(source) if source.is_dir() else {}
        tags = {*settings.get("componentTags", ()), *settings.get("testTags", ())}
        return not tags.isdisjoint(arguments.tag)

    sets = {
        "SBML Test Suite": [p.parent for p in arguments.data.glob("sbml-semantic/*/settings.txt")],
        "BioModels": list(arguments.data.glob("biomodels/*.xml")),
    }
    chosen = {title: sorted(filter(is_chosen, found)) for title, found in sets.items()}
    if not any(chosen.values()):
        parser.error(f"no model in {arguments.data} is selected")
    wrong, every = 0, arguments.every or (1 if arguments.names or arguments.tag else 10)
    for title, sources in chosen.items():
        tally = Counter()
        for source in sources[::every]:
            try:
                verdict, reason = judge(source, arguments.through, **options)
            except Exception as crash:
                verdict, reason = "wrong", f"crashed with {crash!r}"
            tally[verdict] += 1
            if reason:
                print(f"{source.stem} {verdict}: {reason.splitlines()[0]}", flush=True)
        if sources:
            counts = ", ".join(
                f"{tally[v]} {v}" for v in ("right", "refused", "wrong", "unchecked")
            )
            print(f"{title}: {counts} ({tally['right'] / tally.total():.1%} right)")
        wrong += tally["wrong"]
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
