# shellcheck shell=bash
debian go:golang-go javac:default-jdk-headless openssl:openssl ssh:openssh-client
from_pip egress requests==2.32.5 uv==0.9.5
debian /usr/sbin/sshd:openssh-server gpg:gnupg gpg-agent:gpg-agent certutil:libnss3-tools
from_conda forges gh=2.102.0 glab=1.91.0 git-lfs=3.7.1
from_npm husky husky@9.1.7
