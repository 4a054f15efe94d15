"""Writes a registry for npm, pip, cargo, Go and Maven into the current folder.

Each has the packages `old` and `new`, which give their own names.
"""

import hashlib
import io
import json
import tarfile
import zipfile
from pathlib import Path

HOST = "https://a.test"


def put(path, content):
    content = content if isinstance(content, bytes) else content.encode()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)
    return content


def tar(folder, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def npm(name):
    manifest = {"name": name, "version": "1.0.0"}
    files = {"package.json": json.dumps(manifest), "index.js": f"module.exports = 'npm-{name}'"}
    path = f"npm/{name}-1.0.0.tgz"
    manifest["dist"] = {"tarball": f"{HOST}/{path}", "shasum": hashlib.sha1(put(path, tar("package", files))).hexdigest()}
    put(f"npm/{name}", json.dumps({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}))


def wheel(name):
    info, path = f"{name}-1.0.0.dist-info", f"pypi/{name}-1.0.0-py3-none-any.whl"
    files = {
        f"{name}.py": f"def main(): print('python-{name}')",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    put(path, zipped(files))
    put(f"pypi/{name}/index.html", f"<!DOCTYPE html><a href='/{path}'>{Path(path).name}</a>")


def crate(name):
    files = {
        "Cargo.toml": f"[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n",
        "src/lib.rs": f'pub const NAME: &str = "cargo-{name}";',
    }
    digest = hashlib.sha256(put(f"crates/{name}/1.0.0/download", tar(f"{name}-1.0.0", files))).hexdigest()
    put("cargo/config.json", json.dumps({"dl": f"{HOST}/crates"}))
    put(f"cargo/3/{name[0]}/{name}", json.dumps({"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": digest}))


def go(name):
    module = f"example.com/{name}"
    files = {"go.mod": f"module {module}\n", "name.go": f'package {name}\nconst Name = "go-{name}"\n'}
    put(f"go/{module}/@v/list", "v1.0.0\n")
    put(f"go/{module}/@v/v1.0.0.info", '{"Version": "v1.0.0"}')
    put(f"go/{module}/@v/v1.0.0.mod", files["go.mod"])
    put(f"go/{module}/@v/v1.0.0.zip", zipped({f"{module}@v1.0.0/{file}": text for file, text in files.items()}))


def maven(name):
    path = f"maven/example/{name}/1/{name}-1.pom"
    pom = f"""<project><modelVersion>4.0.0</modelVersion><groupId>example</groupId>
        <artifactId>{name}</artifactId><version>1</version><packaging>pom</packaging>
        <properties><from>maven-{name}</from></properties></project>"""
    put(f"{path}.sha1", hashlib.sha1(put(path, pom)).hexdigest())


for package in "old", "new":
    for write in npm, wheel, crate, go, maven:
        write(package)
