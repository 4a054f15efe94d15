# shellcheck shell=bash
debian podman:podman crun:crun mmdebstrap:mmdebstrap
from_conda kubernetes kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 actionlint=1.7.12
from_pip schemas check-jsonschema==0.40.0
