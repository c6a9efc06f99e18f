# shellcheck shell=sh
need go golang-go
run go mod download
