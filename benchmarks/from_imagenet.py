"""Label SPARCS from its tags alone, with `--start imagenet`, and measure what each stage adds."""

from pathlib import Path

import numpy as np

from benchmarks import ablations, window_loop
from benchmarks.runs import compute_pooled_scores, format_table, parse_command_line
from benchmarks.sparcs import Sparcs
from cloudtag.pipeline.state.layout import SCENE_NET
from cloudtag.review.evaluation.scores import compute_cloud_scores

_SCORES = ("f1", "scene_f1", "small_clouds_found", "small_clouds_real")


def build_stage_table(out: Path, truth: Path, groups: list[list[str]]) -> str:
    scores = {
        title: [
            compute_cloud_scores(np.sum([by_scene[n] for n in names], axis=0))["f1"]
            for names in groups
        ]
        for title, by_scene in ablations.ablate(out, truth, "sparcs").items()
    }
    plain = {
        title: scores.pop(title) for title in list(scores) if title.startswith(ablations.PLAIN)
    }
    best = max(plain, key=lambda title: plain[title][0])
    scores[f"{best} (the best fixed value)"] = plain[best]
    rows = [(title, *(f"{f1:.4f}" for f1 in pair)) for title, pair in scores.items()]
    return format_table(("Cloud F1", "Tagged", "Untagged"), rows)


def measure_stages(sparcs: Sparcs, out: Path) -> str:
    cost = sparcs.label(out, "--tags", sparcs.tags, "--start", "imagenet")
    groups = [sparcs.tagged, sparcs.untagged]
    scores = [
        compute_pooled_scores(out, sparcs.truth, "sparcs", names, "classes") for names in groups
    ]
    rows = [(key, *(x[key] for x in scores)) for key in _SCORES]
    rows.append(("shadow F1", *(x["classes"]["shadow"]["dice"] for x in scores)))
    print(format_table((f"Both passes, in {cost}", "Tagged", "Untagged"), rows), flush=True)
    speeds = window_loop.compare_timings(
        out / SCENE_NET, sparcs.root / "scenes" / f"{sparcs.tagged[0]}.tif"
    )
    stages = build_stage_table(out, sparcs.truth, groups)
    return format_table(("Scene maps of one scene", "Time"), speeds) + "\n" + stages


if __name__ == "__main__":
    with parse_command_line(__doc__) as (options, work):
        print(measure_stages(Sparcs(options.data / "sparcs"), work / "imagenet"))
