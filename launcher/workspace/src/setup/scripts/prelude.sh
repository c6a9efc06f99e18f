# shellcheck shell=sh
# Comes before each of the other scripts. They run in a guest, in the project's directory, under `sh -e`.

has() {
    command -v "$1" >/dev/null
}

# Ends the step, and well, if the image lacks the program $1. $2 is its Debian package, unless `dev` has it.
need() {
    has "$1" && return
    if [ -n "${2-}" ]; then
        echo "skipped: the image has no $1. To get it: doberman image build NAME --from dev --package $2"
    else
        echo "skipped: the image has no $1. To get it: --image dev"
    fi
    exit 0
}

# Shows a command, then runs it.
run() {
    echo "+ $*"
    "$@"
}
