"""Time and memory of each task, beside its baseline and its target.

It needs the extra `benchmarks`. --keep reuses the generated inputs.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import median

import cloudtag
from benchmarks import mosaics, peer
from benchmarks.runs import (
    Cost,
    copy_scenes,
    format_table,
    measure_process,
    parse_command_line,
    run,
)
from benchmarks.sparcs import Sparcs
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.files import read_json
from cloudtag.data.io.rasters import open_raster
from cloudtag.data.io.sources import Source
from cloudtag.data.io.tables import format_csv
from cloudtag.data.resources import get_thread_count

_SMALL = 3472
_FULL = 10980
_LANDSAT = 7800
_CHIPS = 2000
_CHIP = 256
_PIXEL_RATIO = _CHIPS * _CHIP**2 / _FULL**2
_REPEATS = 3
_TASKS = ["BuildPseudoLabels", "PredictMasks", "InspectScenes", "Evaluate", "ExportDataset"]
_TASKS += ["TrainSegmenter"]
_BANDS = (1, 2, 3, 4)
_DECODED_BANDS = ("blue", "green", "red", "swir1")

Rows = Iterator[tuple[str, str]]


class Bench:
    """Inputs stay in `work`. Every run starts afresh, in `scratch`."""

    def __init__(self, sparcs: Sparcs, corpus: Path, work: Path, scratch: Path) -> None:
        self.sparcs = sparcs
        self.corpus = corpus
        self.work = work
        self.scratch = scratch
        self.out = scratch / "out"

    def get_cached_input(self, name: str, write: Callable[[Path], object]) -> Path:
        if not (path := self.work / "inputs" / name).exists():
            write(self.scratch / name)
            path.parent.mkdir(exist_ok=True)
            shutil.move(self.scratch / name, path)
        return path

    def list_source_files(self, kind: str) -> list[Path]:
        return sorted((self.sparcs.root / kind).glob("*.tif"))

    def get_mosaic(self, size: int, kind: str = "scenes") -> Path:
        def write(directory: Path) -> None:
            mosaics.write_mosaic(directory / "mosaic.tif", self.list_source_files(kind), size)

        return self.get_cached_input(f"{kind}-{size}", write)

    def get_counts_mosaic(self, size: int) -> Path:
        mosaic = self.get_mosaic(size) / "mosaic.tif"
        return self.get_cached_input(
            f"counts-{size}.tif", lambda x: mosaics.write_counts(x, mosaic, _BANDS, 10)
        )

    def get_crops(self, count: int, kind: str = "scenes", size: int = _CHIP) -> Path:
        write = partial(
            mosaics.write_crops, pieces=self.list_source_files(kind), count=count, size=size
        )
        return self.get_cached_input(f"{kind}-{count}-of-{size}", write)

    def get_product(self) -> Path:
        return next(self.corpus.glob("full-size/*.SAFE"))

    def get_zipped_product(self) -> Path:
        def write(path: Path) -> None:
            product = self.get_product()
            shutil.make_archive(str(path.with_suffix("")), "zip", product.parent, product.name)

        return self.get_cached_input("full-size.zip", write)

    def create_output_path(self) -> Path:
        """Return a new directory, since deleting the last would keep the disk busy."""
        self.out = Path(tempfile.mkdtemp(dir=self.scratch), "out")
        return self.out

    def measure_mask(self, scenes: Path, *options: object) -> Cost:
        command = Path(sys.executable).with_name("cloudtag")
        return measure_process(
            command, "mask", scenes, "--out", self.create_output_path(), *options
        )

    def prepare_tagged_scene(self, directory: Path) -> tuple[object, ...]:
        """Return the options that label one scene of 1000² from its tags, all in `directory`."""
        name = self.sparcs.tagged[0]
        scenes = copy_scenes(self.sparcs.root, [name], directory / "scenes")
        tags = directory / "tags.csv"
        tags.write_text(format_csv([x for x in self.sparcs.read_tag_rows() if x["scene"] == name]))
        return "--scenes", scenes, "--tags", tags, "--out", directory / "out"

    def prepare_trained_run(self) -> tuple[object, ...]:
        """Return the options of a finished run in `work`/run. It is trained only once."""
        directory = self.work / "run"
        if directory.exists():
            directory.rename(self.create_output_path())
        if (trained := self.work / "inputs/trained-run").exists():
            shutil.copytree(trained, directory)
        options = *self.prepare_tagged_scene(directory), "--scene-steps", 20
        if not trained.exists():
            run("BuildPseudoLabels", *options)
            shutil.copytree(directory, trained)
        return options


@cache
def _label_untrained(bench: Bench, added: Path) -> tuple[Cost, Path]:
    """Add untagged scenes to a finished run, whose scene net is kept. Return its output too."""
    options = bench.prepare_trained_run()
    shutil.copytree(added, bench.work / "run/scenes", dirs_exist_ok=True)
    cost = run("BuildPseudoLabels", *options)
    return cost, (bench.work / "run/out").rename(bench.create_output_path())


@cache
def _measure_masking(bench: Bench, scenes: Path) -> Cost:
    return bench.measure_mask(scenes)


def _measure_median(measure: Callable[[], Cost]) -> Cost:
    return sorted((measure() for _ in range(_REPEATS)), key=lambda c: c.seconds)[_REPEATS // 2]


def _format_comparison(cost: Cost, seconds: float, baseline_name: str) -> str:
    return f"{cost}: {cost.seconds / seconds:.2f} times {baseline_name}, {seconds:.1f} s"


def _measure_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times)


def _measure_in_parallel(work: Callable[..., object], *arguments: Iterable[object]) -> float:
    with ThreadPoolExecutor(get_thread_count()) as pool:
        return _measure_seconds(lambda: list(pool.map(work, *arguments)))


def _measure_decoding(scene: Path) -> float:
    """Return the seconds that GDAL alone takes to decode four bands, each at its own size."""
    bands = cloudtag.open_scene(scene).bands

    def decode(source: Source) -> None:
        with open_raster(source) as dataset:
            for _, window in dataset.block_windows():
                dataset.read(window=window)

    return _measure_in_parallel(decode, [bands[name].source for name in _DECODED_BANDS])


def _measure_peer(scene: Path) -> float:
    """Return ukis-csmask's seconds for `scene`, from its first window, with no file access."""
    opened = cloudtag.open_scene(scene)
    windows = list(opened.grid.bounds.split_into_tiles(peer.WINDOW))
    image = opened.read_stack(_DECODED_BANDS, windows[0])
    predict = partial(peer.predict_classes, image, peer.FOUR_BANDS, "l1c")
    return len(windows) * _measure_seconds(predict)


def prepare_inputs(bench: Bench) -> Rows:
    """Generate the inputs of the parts that have targets, and measure nothing."""
    for kind in ("scenes", "truth"):
        for size, count in ((_SMALL, _CHIPS // 10), (_FULL, _CHIPS)):
            bench.get_mosaic(size, kind)
            bench.get_crops(count, kind)
    bench.get_zipped_product()
    bench.prepare_trained_run()
    yield from ()


def measure_geotiff(bench: Bench) -> Rows:
    cost = _measure_masking(bench, bench.get_mosaic(_FULL))
    seconds = _measure_peer(bench.get_mosaic(_FULL) / "mosaic.tif")
    speed = f"{seconds / cost.seconds:.1f} times as fast as ukis-csmask, {seconds:.0f} s"
    yield "A 10980² GeoTIFF (target: 25 times, 0.75 GiB)", f"{cost}: {speed}"


def measure_sentinel2(bench: Bench) -> Rows:
    seconds = _measure_decoding(bench.get_product())
    for title, *arguments in (
        ("as a directory (target: 1, 0.75 GiB)", bench.get_product()),
        ("as a zip (target: 1, 0.75 GiB)", bench.get_zipped_product()),
        ("with `--resolution 40` (target: 0.33)", bench.get_product(), "--resolution", 40),
    ):
        cost = bench.measure_mask(*arguments)
        yield f"`full-size` {title}", _format_comparison(cost, seconds, "the directory's decoding")


def measure_landsat(bench: Bench) -> Rows:
    mosaic = bench.get_mosaic(_LANDSAT) / "mosaic.tif"
    tar = bench.get_cached_input("landsat.tar", partial(mosaics.write_landsat, mosaic=mosaic))
    plain = bench.measure_mask(bench.get_counts_mosaic(_LANDSAT)).seconds
    yield (
        "Landsat tar, 7800²",
        _format_comparison(bench.measure_mask(tar), plain, "a GeoTIFF of its pixels"),
    )


def measure_chips(bench: Bench) -> Rows:
    yield "One chip of 256²", str(_measure_median(partial(bench.measure_mask, bench.get_crops(1))))
    many = _measure_masking(bench, bench.get_crops(_CHIPS))
    one = _PIXEL_RATIO * _measure_masking(bench, bench.get_mosaic(_FULL)).seconds
    yield "2,000 chips of 256² (target: 1.5)", _format_comparison(many, one, "one scene's pixels")


def measure_arrays(bench: Bench) -> Rows:
    model = cloudtag.load_model()
    scene = cloudtag.open_scene(bench.get_mosaic(_FULL) / "mosaic.tif")
    for size in (256, 1024, 4096):
        image = scene.read_stack(bands := list(scene.bands), Box.create_square(0, 0, size))
        seconds = _measure_seconds(partial(model.predict, image, bands), _REPEATS)
        yield f"`predict` from Python, {size}²", f"{size**2 / seconds / 1e6:.1f} MP/s"


def measure_labelling(bench: Bench) -> Rows:
    def subtract_training(added: Path) -> tuple[Cost, Path]:
        cost, out = _label_untrained(bench, added)
        training = read_json(out / "run.json")["seconds"].get("TrainRefiner", 0)
        return Cost(cost.seconds - training, cost.gibibytes), out

    one, one_out = subtract_training(bench.get_mosaic(_FULL))
    many, many_out = subtract_training(bench.get_crops(_CHIPS))
    comparison = _format_comparison(many, _PIXEL_RATIO * one.seconds, "one scene's pixels")
    for title, result, out in (
        ("10980²", str(one), one_out),
        ("2,000 chips (target: 2)", comparison, many_out),
    ):
        yield f"`BuildPseudoLabels`, training aside, {title}", result
        seconds = read_json(out / "run.json")["seconds"]
        yield "Its stages", ", ".join(f"{stage} {value:.1f} s" for stage, value in seconds.items())


def measure_one_scene(bench: Bench) -> Rows:
    cost = run("BuildPseudoLabels", *bench.prepare_tagged_scene(bench.create_output_path()))
    yield "Tags to masks, one scene of 1000²", str(cost)


def measure_busy_machine(bench: Bench) -> Rows:
    """Label beside a busy loop on each core. A fair share of the CPU would take twice as long."""
    with ExitStack() as stack:
        for _ in range(get_thread_count()):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(process.kill)
        for title, result in measure_one_scene(bench):
            yield f"{title}, with every core busy", result


def measure_all_scenes(bench: Bench) -> Rows:
    options = "--scenes", bench.sparcs.root / "scenes", "--tags", bench.sparcs.tags, "--out"
    cost = run("BuildPseudoLabels", *options, bench.create_output_path())
    yield "Tags to masks, the 64 SPARCS scenes", str(cost)


def measure_growth(bench: Bench) -> Rows:
    def measure_task(task: str, inputs: Callable[..., Path], size: int) -> Cost:
        scenes = inputs(size)
        labelling, labels = _label_untrained(bench, scenes)
        if task == "BuildPseudoLabels":
            return labelling
        if task == "PredictMasks":
            return _measure_masking(bench, scenes)
        if task == "InspectScenes":
            return run(task, "--scenes", scenes)
        truth = inputs(size, "truth"), "--coding", "sparcs"
        options = {
            "Evaluate": ("--masks", labels / "classes", "--truth", *truth),
            "ExportDataset": ("--scenes", scenes, "--labels", labels),
            "TrainSegmenter": ("--scenes", scenes, "--masks", *truth, "--steps", 10),
        }
        return run(task, *options[task], "--out", bench.create_output_path())

    for task, (title, inputs, sizes) in product(
        _TASKS,
        (
            ("3472² to 10980²", bench.get_mosaic, (_SMALL, _FULL)),
            ("200 to 2,000 chips", bench.get_crops, (_CHIPS // 10, _CHIPS)),
        ),
    ):
        small, large = (measure_task(task, inputs, size) for size in sizes)
        times = large.seconds / small.seconds, large.gibibytes / small.gibibytes
        ratios = f"{times[0]:.1f} times the time, {times[1]:.2f} times the memory"
        yield f"`{task}`, {title} (targets: 11, 1.3)", f"{large}: {ratios}"


PARTS = {
    "inputs": prepare_inputs,
    "geotiff": measure_geotiff,
    "sentinel2": measure_sentinel2,
    "chips": measure_chips,
    "labelling": measure_labelling,
    "growth": measure_growth,
    "arrays": measure_arrays,
    "one_scene": measure_one_scene,
    "busy_machine": measure_busy_machine,
    "landsat": measure_landsat,
    "all_scenes": measure_all_scenes,
}

if __name__ == "__main__":
    with (
        parse_command_line(__doc__, corpus="corpus", only=list(PARTS)) as (options, work),
        tempfile.TemporaryDirectory(dir=work) as scratch,
    ):
        bench = Bench(
            Sparcs(options.data / "sparcs"), Path(options.corpus).absolute(), work, Path(scratch)
        )
        rows = []
        for row in (row for name in options.only for row in PARTS[name](bench)):
            print("Measured:", *row, file=sys.stderr)
            rows.append(row)
        print(format_table(("Work", "Measured"), rows))
