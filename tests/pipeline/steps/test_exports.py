"""--stac and --polygons."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import items
import numpy as np
import odc.stac
import pyogrio
import pystac
import pytest
import rasterio
import shapely
from affine import Affine
from helpers import BANDS, UTM, read, run_command, write
from jsonschema import Draft7Validator, ValidationError
from pystac.validation.local_validator import get_local_schema_cache
from rasterio.features import rasterize
from referencing import Registry, Resource
from referencing.jsonschema import DRAFT7

import cloudtag
from cloudtag.data.synthetic import demo

IMAGE = demo.generate_cloudy_scene(0, 128)[0][:4]
GRIDS = {
    "utm 2023-05-01": UTM,
    "degrees_20230502": {"crs": "EPSG:4326", "transform": Affine(2e-4, 0, 15, 0, -2e-4, 45)},
    "antimeridian": {"crs": "EPSG:32660", "transform": Affine(30, 0, 817_000, 0, -30, 1_900_000)},
    "custom": {"crs": "+proj=laea +lat_0=45 +lon_0=9", "transform": Affine(10, 0, 0, 0, -10, 0)},
    "unmapped": {},
}
EXTERNAL_SCHEMAS = (
    "https://geojson.org/schema/Polygon.json",
    "https://proj.org/schemas/v0.7/projjson.schema.json",
)


def validate_offline(document):
    """Validate against the schemas that pystac ships. Those of absent fields accept nothing."""
    schemas = get_local_schema_cache() | dict.fromkeys(EXTERNAL_SCHEMAS, False)
    kind = {"Feature": "item", "Catalog": "catalog"}[document["type"]]
    urls = [f"https://schemas.stacspec.org/v1.1.0/{kind}-spec/json-schema/{kind}.json"]
    for url in document.get("stac_extensions", ()):
        name, version, _ = url.split("/")[-3:]
        file = files("pystac") / f"extensions/json-schema/{name}/{version}.json"
        schemas[url] = json.loads(file.read_text("utf-8"))
        urls.append(url)
    resources = ((url, Resource.from_contents(x, DRAFT7)) for url, x in schemas.items())
    registry = Registry().with_resources(resources)
    for url in urls:
        checker = Draft7Validator.FORMAT_CHECKER
        Draft7Validator(schemas[url], registry=registry, format_checker=checker).validate(document)


def read_items(out):
    catalogue = pystac.Catalog.from_file(out / "stac/catalog.json")
    return {item.id: item for item in catalogue.get_items()}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A directory with a run that was moved after it had finished."""
    root = tmp_path_factory.mktemp("exports")
    for name, grid in GRIDS.items():
        write(root / f"scenes/{name}.tif", IMAGE, BANDS, **grid)
    arguments = "--out", "first", "--stac", "--polygons", "--shadow-threshold", 0.01
    code, output = run_command("mask", "scenes", *arguments, cwd=root)
    assert code == 0, output
    (root / "first").rename(root / "out")
    return root


def test_the_catalogue_is_valid(root):
    documents = [json.loads(file.read_text()) for file in (root / "out/stac").rglob("*.json")]
    assert len(documents) == 1 + len(GRIDS)
    for document in documents:
        validate_offline(document)
    item = next(x for x in documents if x["id"] == "utm 2023-05-01")
    assert len(item["stac_extensions"]) == 4
    item["assets"]["mask"]["raster:bands"][0]["classification:classes"][0]["name"] = "a b"
    with pytest.raises(ValidationError):
        validate_offline(item)


@pytest.mark.parametrize("name", [name for name in GRIDS if GRIDS[name]])
def test_odc_stac_loads_the_layers_on_the_grid_of_the_scene(root, name):
    item = read_items(root / "out")[name]
    with ThreadPoolExecutor(1) as executor:  # odc-stac leaves a GDAL environment open on its thread
        cube = executor.submit(odc.stac.load, [item]).result()
    with rasterio.open(root / f"scenes/{name}.tif") as scene:
        assert cube.odc.geobox.transform.almost_equals(scene.transform, 1e-9)
        assert rasterio.CRS.from_wkt(cube.odc.crs.wkt) == scene.crs
    for key, layer in (("mask", "masks"), ("classes", "classes"), ("probability", "probability")):
        np.testing.assert_array_equal(cube[key][0], read(root / f"out/{layer}/{name}.tif"))
    mask = cube["mask"].values
    assert item.ext.eo.cloud_cover == pytest.approx(100 * mask[mask != 255].mean(), abs=1e-3)


def test_items_have_their_date_and_footprint(root):
    found = read_items(root / "out")
    degrees = found["degrees_20230502"]
    assert degrees.properties["datetime"] == "2023-05-02T00:00:00Z"
    assert degrees.bbox == pytest.approx([15, 45 - 0.0256, 15.0256, 45])
    assert (found["unmapped"].datetime, found["unmapped"].geometry) == (None, None)
    west, _, east, _ = found["antimeridian"].bbox
    assert (found["antimeridian"].geometry["type"], west > 179, east < -179) == (
        "MultiPolygon",
        True,
        True,
    )


def test_polygons_cover_exactly_the_cloud_and_the_shadow(root):
    path = root / "out/clouds.gpkg"
    layers = [pyogrio.raw.read(path, layer=name) for name, _ in pyogrio.list_layers(path)]
    assert len(layers) == len(GRIDS)
    for metadata, _, polygons, (scenes, tags, _) in layers:
        (name,) = set(scenes)
        grid = GRIDS[name] or {"crs": None, "transform": Affine.scale(1, -1)}
        assert (metadata["crs"] and rasterio.CRS.from_user_input(metadata["crs"])) == grid["crs"]
        classes = read(root / f"out/classes/{name}.tif")
        for tag, values in (("cloud", [1, 2]), ("shadow", [3])):
            shapes = shapely.from_wkb(polygons[tags == tag])
            assert shapely.is_valid(shapes).all()
            drawn = rasterize(shapes, classes.shape, transform=grid["transform"])
            np.testing.assert_array_equal(drawn, np.isin(classes, values))


def test_exports_follow_the_layers(root, tmp_path):
    first, second = (
        shutil.copy(root / f"scenes/{x}.tif", tmp_path) for x in ("custom", "unmapped")
    )
    out = tmp_path / "out"
    (mask,) = cloudtag.mask(first, out=out, stac=True).masks.values()
    modified = mask.stat().st_mtime_ns
    cloudtag.mask(first, out=out, polygons=True)
    assert (list(read_items(out)), mask.stat().st_mtime_ns) == (["custom"], modified)
    (out / "clouds.gpkg").unlink()
    cloudtag.mask(first, out=out, polygons=True)
    assert (out / "clouds.gpkg").exists()
    cloudtag.mask(second, out=out, stac=True)
    assert (list(read_items(out)), (out / "clouds.gpkg").exists()) == (
        ["custom", "unmapped"],
        False,
    )
    cloudtag.mask([first, second], out=out, buffer=2)
    assert not list((out / "stac").rglob("*.json"))


def test_a_file_of_the_user_is_not_replaced(root, tmp_path):
    (tmp_path / "clouds.gpkg").write_text("mine")
    with pytest.raises(cloudtag.OptionError, match="no record of writing it"):
        cloudtag.mask(root / "scenes/custom.tif", out=tmp_path, polygons=True)
    assert (tmp_path / "clouds.gpkg").read_text() == "mine"


@pytest.mark.parametrize("source", ["file", "url", "object", "search"])
def test_an_item_links_to_its_source_without_a_secret(tmp_path, source):
    site = tmp_path / "site"
    content = items.write_earth_search_item(site, "a")
    with items.serve_signed_directory(site) as url:
        items.relink_assets(content, site, url, f"?sig={items.SECRET}")
        expected = f"{url}/a.json"
        signed = url.replace("://", f"://user:{items.SECRET}@") + f"/a.json?token={items.SECRET}"
        scenes = file = items.save_json(site / "a.json", content)
        content["links"] = [{"rel": "self", "href": signed}]
        if source == "file":
            expected = str(file)
        elif source == "url":
            scenes = signed
        elif source == "object":
            scenes = pystac.Item.from_dict(content)
        else:
            scenes = items.save_json(site / "search.json", items.build_collection(content))
        cloudtag.mask(scenes, out=tmp_path / "out", stac=True)
    item = read_items(tmp_path / "out")["a"]
    assert item.get_single_link("derived_from").get_absolute_href() == expected
    assert item.properties["datetime"] == "2023-08-15T10:00:00Z"
    written = [file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file()]
    assert not any(items.SECRET.encode() in content for content in written)
