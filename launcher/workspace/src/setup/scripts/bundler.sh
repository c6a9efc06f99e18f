# shellcheck shell=sh
need bundle ruby-bundler,ruby-dev
run bundle install
