"""Each deployment file against its own tool or schema, and against what it promises."""

import re
import shutil
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hotdist import __version__
from hotdist.cli import build_parser
from hotdist.pipeline.records import GATE_REFUSED
from hotdist.settings.documents import Document
from hotdist.settings.pipeline import PipelineSettings

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def check(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def manifests():
    built = yaml.safe_load_all(check("kubectl", "kustomize", DEPLOY / "kubernetes"))
    objects = {each["kind"]: each for each in built}
    return objects | {"DaskJob": yaml.safe_load(objects["ConfigMap"]["data"]["daskjob.yaml"])}


def pods_of(manifests):
    job = manifests["DaskJob"]["spec"]
    cluster = job["cluster"]["spec"]
    launcher = manifests["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]
    return [
        part["spec"] for part in (job["job"], cluster["scheduler"], cluster["worker"], launcher)
    ]


def test_dockerfile_lints_is_not_root_and_copies_what_exists():
    text = (DEPLOY / "Dockerfile").read_text()
    assert re.search(r"^USER [1-9]", text, re.MULTILINE)
    assert "ENV HOTDIST_PORTABLE_KERNELS=1\nRUN hotdist compile\n" in text
    assert "NUMBA_CACHE_DIR" not in text  # which would hide what was compiled
    sent = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    for sources in re.findall(r"^COPY (.*) \S+$", text, re.MULTILINE):
        assert all((ROOT / name).exists() and f"!{name}" in sent for name in sources.split())
    check("hadolint", DEPLOY / "Dockerfile")


def test_the_image_pins_every_dependency_and_is_named_for_this_version():
    lines = (DEPLOY / "requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for needed in map(Requirement, project["dependencies"] + extras["s3"] + extras["embeddings"]):
        assert pins[canonicalize_name(needed.name)] in needed.specifier
    for name in ("compose.yaml", "kubernetes/daskjob.yaml"):
        assert f"hotdist:{__version__}" in (DEPLOY / name).read_text()


def test_shell_scripts_lint():
    check("shellcheck", ROOT / ".ci/run", *DEPLOY.rglob("*.sh"), *DEPLOY.glob("slurm/*"))


def test_systemd_units_verify(tmp_path):
    for unit in DEPLOY.glob("systemd/*"):
        installed = unit.read_text().replace("/opt/hotdist/bin/hotdist", sys.executable)
        (tmp_path / unit.name).write_text(installed)
    check("systemd-analyze", "verify", "--recursive-errors=no", *tmp_path.iterdir())
    service = (DEPLOY / "systemd/hotdist.service").read_text()
    assert f"RestartPreventExitStatus={GATE_REFUSED}" in service
    command = re.search(r"ExecStart=\S+ (.*)", service)[1]
    assert build_parser().parse_args(command.split()).pipeline == "/etc/hotdist/pipeline.yaml"


def test_kubernetes_objects_and_the_operators_pods_fit_the_api(manifests):
    validator = pytest.importorskip("kubernetes_validate")
    about = {"apiVersion": "v1", "metadata": {"name": "made-by-the-operator"}}
    service = manifests["DaskJob"]["spec"]["cluster"]["spec"]["scheduler"]["service"]
    objects = [each for kind, each in manifests.items() if kind != "DaskJob"]
    objects += [about | {"kind": "Pod", "spec": pod} for pod in pods_of(manifests)]
    for each in [*objects, about | {"kind": "Service", "spec": service}]:
        assert validator.validate(each, "1.34", strict=True)


def test_the_daskjob_fits_the_operators_schema(manifests):
    package = find_spec("dask_kubernetes")
    if package is None:
        pytest.skip("dask-kubernetes is not installed")
    [definition] = Path(package.origin).parent.glob("operator/deployment/**/crds/daskjob.yaml")
    [version] = yaml.load(definition.read_text(), yaml.CSafeLoader)["spec"]["versions"]
    schema = jsonschema.Draft4Validator(version["schema"]["openAPIV3Schema"])
    schema.validate(manifests["DaskJob"])
    assert not schema.is_valid(manifests["DaskJob"] | {"spec": {"job": {}}})


def test_kubernetes_keeps_its_promises(manifests):
    cron, job = manifests["CronJob"]["spec"], manifests["DaskJob"]
    assert cron["concurrencyPolicy"] == "Forbid"
    [rule] = cron["jobTemplate"]["spec"]["podFailurePolicy"]["rules"]
    assert rule["onExitCodes"]["values"] == [GATE_REFUSED]
    assert job["spec"]["cluster"]["spec"]["scheduler"]["service"]["type"] == "ClusterIP"
    guarded = manifests["NetworkPolicy"]["spec"]["podSelector"]["matchLabels"]
    assert guarded == {"dask.org/cluster-name": job["metadata"]["name"]}
    assert all("resourceNames" in r or r["verbs"] == ["create"] for r in manifests["Role"]["rules"])
    for pod in pods_of(manifests):
        [container] = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert container["resources"]["limits"]["memory"]
        assert "/tmp" in [mount["mountPath"] for mount in container["volumeMounts"]]
    runner = pods_of(manifests)[0]["containers"][0]["args"]
    mounted = Path(build_parser().parse_args(runner[1:]).pipeline).name
    assert mounted in manifests["ConfigMap"]["data"]
    pipeline = Document.read(DEPLOY / "kubernetes" / mounted).parse(PipelineSettings)
    assert all("://" in url for url in [pipeline.output, *pipeline.data.sources])
