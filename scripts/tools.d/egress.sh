# shellcheck shell=bash
debian go:golang-go javac:default-jdk-headless openssl:openssl ssh:openssh-client
from_pip egress requests==2.32.5 uv==0.9.5
