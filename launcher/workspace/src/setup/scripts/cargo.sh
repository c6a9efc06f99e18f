# shellcheck shell=sh
need cargo
if [ -e Cargo.lock ]; then
    run cargo fetch --locked
else
    run cargo fetch
fi
# This only saves time. Whatever fails here, the command builds again, and fails with the real files at hand.
run cargo build --offline --tests --profile test --keep-going || echo "some dependencies were not built ahead"
# An outline's program must not pass for the project's.
[ ! -d target/debug ] || find target/debug -maxdepth 1 -type f ! -name '.*' -delete
