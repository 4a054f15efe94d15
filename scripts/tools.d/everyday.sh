# shellcheck shell=bash
debian mvn:maven
