"""Each provider's items read as the same ground, however they are handed over."""

import json
import sys

import items
import numpy as np
import products
import pystac
import pytest
from helpers import BANDS, UTM, write
from items import (
    build_catalogue,
    build_collection,
    relink_assets,
    save_json,
    write_earth_search_item,
)
from products import GROUND, assert_reads_as_the_ground, encode_counts
from servers import serve_directory
from werkzeug import Response
from werkzeug.utils import send_file

from cloudtag import ReadOptions, open_scene
from cloudtag.data.errors import SceneError
from cloudtag.data.io.locations import parse_location
from cloudtag.data.scenes.discovery import find_scenes
from cloudtag.data.scenes.listing import create_scenes_argument
from cloudtag.data.scenes.readers import read_scene
from cloudtag.data.scenes.sun import Sun
from cloudtag.data.scenes.watched_files import list_watched_files

RADIANCE = {"scale": 0.88, "offset": 1.5, "unit": "watt/steradian/square_meter/micrometer"}


def open_item(content, **options):
    return open_scene(pystac.Item.from_dict(content), ReadOptions.parse(**options))


def build_landsat_5_item(root):
    item = items.write_landsat_item(root, "L1TP", "LT05", RADIANCE)
    metadata = next(products.write_landsat(root, "TM").glob("*MTL.txt"))
    item["assets"]["mtl.txt"] = {"href": str(metadata)}
    return item


def build_stac_1_1_item(root):
    """Each band at two resolutions, with the fields of STAC 1.1."""
    item = items.write_planetary_item(root) | {"stac_version": "1.1.0"}
    assets, item["assets"] = item["assets"], {}
    for key, band in zip(items.NUMBERS, BANDS, strict=True):
        fields = {"bands": [{"eo:common_name": band}], "raster:scale": 1e-4, "raster:offset": -0.1}
        item["assets"][f"{key}_60m"] = fields | {"href": str(root / "absent.tif"), "gsd": 60}
        item["assets"][f"{key}_10m"] = fields | {"href": assets[key]["href"], "gsd": 10}
    return item


def build_stack_item(root, is_described=True):
    item = items.write_band_item(root, "own", encode_counts(2e-5), {})
    tags = () if is_described else (BANDS[::-1], 2e-5)
    asset = {"href": str(write(root / "stack.tif", encode_counts(2e-5)[::-1], *tags, **UTM))}
    if is_described:
        asset["eo:bands"] = [{"name": band} for band in BANDS[::-1]]
        asset["raster:bands"] = [{"scale": 2e-5, "nodata": 0}] * 4
    return item | {"assets": {"data": asset}}


PROVIDERS = {
    "offset declared, and taken out": write_earth_search_item,
    "taken out, though the item denies it": lambda root: write_earth_search_item(
        root, is_offset_applied=False
    ),
    "declared, and left in": lambda root: write_earth_search_item(
        root, is_offset_applied=False, offset=-0.1
    ),
    "left in, and not declared": items.write_planetary_item,
    "before the offset": lambda root: items.write_planetary_item(root, "02.12"),
    "Landsat with no scale": items.write_landsat_item,
    "Landsat 8 in radiance": lambda root: items.write_landsat_item(root, "L1TP", raster=RADIANCE),
    "Landsat 5 in radiance": build_landsat_5_item,
    "STAC 1.1": build_stac_1_1_item,
    "one stack": build_stack_item,
    "one stack that describes itself": lambda root: build_stack_item(root, is_described=False),
}


@pytest.mark.parametrize("build_item", PROVIDERS.values(), ids=PROVIDERS)
def test_a_providers_item_reads_as_the_ground(build_item, tmp_path):
    item = build_item(tmp_path)
    for scene in (open_item(item), open_scene(save_json(tmp_path / "item.json", item))):
        assert scene.name == item["id"]
        assert_reads_as_the_ground(scene)


@pytest.mark.parametrize("build_item", [write_earth_search_item, items.write_planetary_item])
def test_the_sun_and_the_level_come_from_the_item(build_item, tmp_path):
    scene = open_item(build_item(tmp_path))
    assert (scene.sun, scene.values) == (Sun(150, 55), "surface")


def test_an_overcast_item_is_believed_and_a_doubtful_one_is_not(tmp_path):
    overcast = open_item(write_earth_search_item(tmp_path, ground=np.full_like(GROUND, 0.4)))
    assert np.nanmean(overcast.read("red")) == pytest.approx(0.4)
    still_in = write_earth_search_item(tmp_path, offset=-0.1)
    with pytest.raises(SceneError, match=r"--offset -0\.1"):
        open_item(still_in)
    assert_reads_as_the_ground(open_item(still_in, offset=-0.1))


def test_the_items_nodata_is_used(tmp_path):
    stored = encode_counts(1e-4)
    stored[:, 5, 5] = 777
    item = items.write_band_item(tmp_path, "own", stored, {}, raster={"scale": 1e-4, "nodata": 777})
    assert np.isnan(open_item(item).read("blue")[5, 5])


def test_missing_bands_and_assets_are_named(tmp_path):
    item = write_earth_search_item(tmp_path, "a")
    (tmp_path / "a/nir.tif").unlink()
    assert "nir is left out, as its file is missing" in open_item(item).notes
    (tmp_path / "a/red.tif").unlink()
    with pytest.raises(SceneError, match=r"#a: its asset red is missing.*a/red\.tif"):
        open_item(item)
    item["assets"]["red"]["href"] = f"gs://bucket/red.tif?{items.SECRET}"
    with pytest.raises(SceneError, match=r"asset red: gs:// cannot be read\. Link"):
        open_item(item)
    del item["assets"]["blue"]
    with pytest.raises(SceneError, match=r"#a: no blue band among its assets \(green, red"):
        open_item(item)


def test_a_nested_catalogue_with_a_loop_and_a_broken_link(tmp_path):
    root = tmp_path / "odd #name [1]"
    save_json(
        root / "2023/a/item.json",
        relink_assets(write_earth_search_item(root / "2023", "a"), root / "2023/a", "."),
    )
    save_json(
        root / "2023/list.json",
        build_catalogue(item=["a/item.json", "b.json"], child=["../top.json"]),
    )
    found = find_scenes(save_json(root / "top.json", build_catalogue(child=["./2023/list.json"])))
    assert sorted(found) == ["a", "b"]
    assert_reads_as_the_ground(open_scene(str(found["a"][0])))
    with pytest.raises(SceneError, match=r"b\.json: no such file"):
        open_scene(found["b"][0])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_collection_names_scenes_by_ids_that_stay_inside_the_results(encoding, tmp_path):
    a, b = (
        write_earth_search_item(tmp_path, "a.SAFE"),
        write_earth_search_item(tmp_path, "b") | {"id": "../x/y"},
    )
    (tmp_path / "found.geojson").write_text(json.dumps(build_collection(a, b, a)), encoding)
    found = find_scenes(tmp_path / "found.geojson")
    assert [open_scene(path).name for (path,) in found.values()] == ["a.SAFE", ".._x_y"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"type": "Feat', "not JSON"),
        ('{"type": "FeatureCollection", "features": [{"type": "Feature"}]}', "not valid STAC"),
        ("3", "not valid STAC"),
        (json.dumps(build_collection()), "holds no items"),
    ],
)
def test_a_bad_document_is_named(text, problem, tmp_path):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(SceneError, match=rf"bad\.json: {problem}"):
        find_scenes(tmp_path / "bad.json")


def test_without_pystac_a_document_is_read_and_an_object_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pystac", None)
    item = write_earth_search_item(tmp_path)
    assert open_scene(save_json(tmp_path / "item.json", item)).name == item["id"]
    with pytest.raises(SceneError, match=r"extra \[stac\]"):
        open_scene(item)


def test_what_a_notebook_holds_becomes_one_argument(tmp_path):
    a, b = (pystac.Item.from_dict(write_earth_search_item(tmp_path, name)) for name in "ab")
    file, tree = write(tmp_path / "c.tif", GROUND, BANDS), pystac.Catalog("all", "both")
    tree.add_items([a.clone(), b.clone()])
    given = {"a": a, "ab": pystac.ItemCollection([a, b]), "ba": tree, "abc": iter([a, b, file])}
    for names, scenes in given.items():
        found = find_scenes(parse_location(create_scenes_argument(scenes, tmp_path / "out")))
        assert {open_scene(path).name for (path,) in found.values()} == set(names)
    assert create_scenes_argument([file], tmp_path) == str(file)
    for wrong, problem in (([], "is empty"), ([3], "int is no scene")):
        with pytest.raises(SceneError, match=problem):
            create_scenes_argument(wrong, tmp_path)


def test_assets_that_differ_only_in_their_query_are_separate_bands(tmp_path):
    item = write_earth_search_item(tmp_path, "a")

    def select_band(request, _response):
        if request.path != "/download.tif":
            return None
        return send_file(tmp_path / f"a/{request.args['band']}.tif", request.environ)

    with serve_directory(tmp_path, select_band) as site:
        for band in BANDS:
            item["assets"][band]["href"] = f"{site}/download.tif?band={band}"
        assert_reads_as_the_ground(open_item(item))
        for band in BANDS:
            item["assets"][band]["href"] = f"{site}/download.tif?sig={band}"
        with pytest.raises(SceneError, match="differ only in their signatures"):
            open_item(item)


def build_inheriting_item(root, properties, asset_fields, **tags):
    """Return an item whose counts have a scale of 1e-4 and an offset of -0.1."""
    item = items.write_band_item(root, "own", encode_counts(1e-4, -0.1), properties) | {
        "stac_version": "1.1.0"
    }
    for band, values in zip(BANDS, encode_counts(1e-4, -0.1), strict=True):
        file = write(root / f"own/{band}.tif", values, nodata=0, **tags, **UTM)
        item["assets"][band] = {"href": str(file), **asset_fields}
    return item


SCALING = {"raster:scale": 1e-4, "raster:offset": -0.1}


@pytest.mark.parametrize(
    ("properties", "asset_fields", "tags"),
    [
        ({"raster:offset": -0.1}, {"raster:scale": 1e-4}, {}),
        (SCALING, {}, {}),
        (SCALING, {"raster:offset": None}, {}),
        ({"raster:scale": 1, "raster:offset": 5}, SCALING, {}),
        ({"raster:bands": [{"scale": 1e-4, "offset": -0.1}]}, {}, {}),
        ({"bands": [{"name": band, **SCALING} for band in BANDS]}, {}, {}),
        ({}, {"raster:bands": [{"scale": 1e-4}]}, {"scale": 1e-4, "offset": -0.1}),
        ({}, {"raster:scale": 1e-4}, {"offset": -1000}),
        ({}, {"raster:offset": -0.1}, {"scale": 1e-4}),
    ],
)
def test_scaling_is_merged_from_item_asset_and_file(tmp_path, properties, asset_fields, tags):
    item = build_inheriting_item(tmp_path, properties, asset_fields, **tags)
    for scene in (open_item(item), open_scene(save_json(tmp_path / "item.json", item))):
        assert_reads_as_the_ground(scene)


def test_only_asset_inherits_the_items_band_list(tmp_path):
    item = build_stack_item(tmp_path)
    for name in ("eo:bands", "raster:bands"):
        item["properties"][name] = item["assets"]["data"].pop(name)
    assert_reads_as_the_ground(open_item(item))


@pytest.mark.parametrize(
    ("keys", "bands"),
    [
        (["nbart_blue", "nbart_green", "nbart_red", "nbart_nir_1"], ""),
        (["w", "x", "y", "z"], "blue,green,red,nir"),
    ],
)
def test_asset_keys_are_known_or_named_by_the_option(tmp_path, keys, bands):
    item = items.write_band_item(
        tmp_path, "own", encode_counts(1e-4), {}, keys, {"scale": 1e-4, "nodata": 0}
    )
    for key in keys:
        del item["assets"][key]["eo:bands"]
    assert_reads_as_the_ground(open_item(item, bands=bands))


@pytest.mark.parametrize(
    ("key", "roles", "order"),
    [
        ("visual", ["visual"], ("red", "green", "blue")),
        ("visual", [], ()),
        ("image", ["data"], ("red", "green", "blue")),
        ("image", ["data"], ("blue", "green", "red")),
    ],
)
def test_rgb_asset_is_read_if_no_other_is_usable(tmp_path, key, roles, order):
    rgb = np.random.default_rng(0).integers(1, 255, (3, 36, 48), "u1")
    expected = open_scene(write(tmp_path / "rgb.tif", rgb, **UTM))
    item = items.write_band_item(tmp_path, "own", encode_counts(1e-4), {})
    file = write(tmp_path / "asset.tif", rgb[::-1] if order[:1] == ("blue",) else rgb, **UTM)
    item["assets"] = {
        "pan": {"href": item["assets"]["red"]["href"]},
        "udm2": {"href": str(write(tmp_path / "udm2.tif", np.ones((8, 36, 48), "u1"), **UTM))},
        key: {"href": str(file), "roles": roles, "eo:bands": [{"common_name": x} for x in order]},
    }
    scene = open_item(item)
    assert scene.values == expected.values
    for band in ("red", "green", "blue"):
        np.testing.assert_array_equal(scene.read(band), expected.read(band))
    item["assets"][key]["eo:bands"] = [{"common_name": x} for x in ("nir", "red", "green")]
    with pytest.raises(SceneError, match="no blue"):
        open_item(item)


def build_page(root, names, **link):
    page = build_collection(*(write_earth_search_item(root, name) for name in names))
    return page | {"links": [{"rel": "next", **link}]}


def test_next_links_are_followed_to_the_last_page(tmp_path):
    save_json(tmp_path / "2.json", build_page(tmp_path, "bc", href="1.json"))
    found = find_scenes(save_json(tmp_path / "1.json", build_page(tmp_path, "ab", href="2.json")))
    assert [open_scene(path).name for (path,) in found.values()] == ["a", "b", "c"]
    single = write_earth_search_item(tmp_path, "d") | {"links": [{"rel": "next", "href": "1.json"}]}
    assert list(find_scenes(save_json(tmp_path / "d.json", single))) == ["d"]


def test_pages_of_an_api_differ_only_in_their_query(tmp_path):
    def send_page(request, _response):
        if request.path != "/search":
            return None
        name = request.args.get("token", "a")
        page = build_page(tmp_path, name if name < "d" else "", href=f"?token={chr(ord(name) + 1)}")
        for item in page["features"]:
            relink_assets(item, tmp_path, "")
        return Response(json.dumps(page), mimetype="application/geo+json")

    with serve_directory(tmp_path, send_page) as site:
        found = find_scenes(parse_location(f"{site}/search?limit=1"))
        assert list(found) == ["a", "b", "c"]
        assert_reads_as_the_ground(read_scene(parse_location(str(found["c"][0])), ReadOptions()))


@pytest.mark.parametrize(
    ("link", "problem"),
    [({"href": "gone.json"}, "no such file"), ({"href": "x", "method": "POST"}, "a POST request")],
)
def test_page_that_cannot_be_read_is_a_failed_scene(tmp_path, link, problem):
    page = build_page(tmp_path, "a", **link)
    (first,), (rest,) = find_scenes(save_json(tmp_path / "1.json", page)).values()
    assert open_scene(first).name == "a"
    with pytest.raises(SceneError, match=problem):
        open_scene(rest)
    for scenes in (page, pystac.ItemCollection.from_dict(page)):
        with pytest.warns(UserWarning, match="one page of a search"):
            create_scenes_argument(scenes, tmp_path / "out")


def test_new_side_file_of_a_local_asset_is_watched(tmp_path):
    ((path,),) = find_scenes(
        save_json(tmp_path / "item.json", write_earth_search_item(tmp_path, "a"))
    ).values()
    (tmp_path / "a/red.tif.msk").touch()
    assert list_watched_files(path) == [tmp_path / "item.json", tmp_path / "a/red.tif.msk"]


@pytest.mark.parametrize(("band_count", "scene_count"), [(1, 1), (4, 3)])
def test_numbered_files_are_one_scene_only_if_each_is_one_band(tmp_path, band_count, scene_count):
    for number in (2, 3, 4):
        write(tmp_path / f"field_B{number}.tif", GROUND[:band_count])
    assert len(find_scenes(tmp_path)) == scene_count


def test_globs(tmp_path):
    root = tmp_path / "data [new]"
    for name in ("2023/a.tif", "2023/b.tif", "2024/deep/c.tif", "2024/.d.tif", "out/masks/a.tif"):
        write(root / name, GROUND, BANDS)
    (root / "out/.cloudtag").mkdir()
    (root / "2023/a.tif.aux.xml").touch()
    product = products.write_landsat(root / "usgs")
    save_json(root / "items/x.json", write_earth_search_item(tmp_path, "e"))
    save_json(root / "items/fields.json", build_collection())
    for pattern, names in {
        "202?/*.tif": "ab",
        "**/*.tif": "abc",
        "2023/a*": "a",
        "202[3]": "ab",
        "items/*.json": "e",
        "items": "e",
        "usgs/*": [product.name],
        "usgs/*/*": [product.name],
    }.items():
        found = find_scenes(root / pattern)
        assert {name: len(found[name]) for name in found} == dict.fromkeys(names, 1), pattern
    with pytest.raises(SceneError, match=r"\*\.zip: no scene matches"):
        find_scenes(root / "*.zip")
    with pytest.raises(SceneError, match="no such file"):
        find_scenes(root / "typo")
