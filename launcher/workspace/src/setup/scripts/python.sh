# shellcheck shell=sh
# $1 is uv, poetry or pip. Then come pairs: `extra`, `group`, `requirements`, `editable` or `tool`, and a name.
# shellcheck disable=SC2086  # No name has a space, and each list is meant to be split.

need python3
installer=$1
shift
extras='' extra_flags='' group_flags='' with_flags='' requirements='' editable='' tools=''
while [ $# -gt 0 ]; do
    case $1 in
    extra) extras=${extras:+$extras,}$2 extra_flags="$extra_flags --extra $2" ;;
    group) group_flags="$group_flags --group $2" with_flags="$with_flags --with $2" ;;
    requirements) requirements="$requirements -r $2" ;;
    editable) editable=$2 ;;
    tool) tools="$tools $2" ;;
    esac
    shift 2
done

# Otherwise each run would compile all that it imports.
export UV_COMPILE_BYTECODE=1

# Installs a program in the home, unless the image has it.
provide() {
    has "$1" && return
    if has uv; then
        run uv tool install --quiet "$1"
    else
        python3 -m venv "$HOME/.local/share/$1"
        run "$HOME/.local/share/$1/bin/pip" install --quiet "$1"
        mkdir -p "$HOME/.local/bin"
        ln -s "$HOME/.local/share/$1/bin/$1" "$HOME/.local/bin/$1"
    fi
}

make_virtualenv() {
    if has uv; then run uv venv --quiet --seed .venv; else run python3 -m venv .venv; fi
    export VIRTUAL_ENV="$PWD/.venv"
}

install() {
    if has uv; then run uv pip install "$@"; else run .venv/bin/pip install "$@"; fi
}

# uv judges an editable install by its files' times, which differ in each guest, and would build it again on
# every `uv run`. So that does not sync while the project's files are as they were, unless it asks for more.
spare_uv_run() {
    cksum pyproject.toml uv.lock >.venv/doberman-inputs
    mkdir -p "$HOME/.local/bin"
    [ -e "$HOME/.local/bin/uv" ] || ln -s "$(command -v uv)" "$HOME/.local/bin/uv"
    # A project may have its own among its dependencies.
    for program in "$HOME/.local/bin/uv" .venv/bin/uv; do
        if [ -e "$program" ] && [ ! -e "$program.real" ]; then wrap_uv "$program"; fi
    done
}

wrap_uv() {
    mv "$1" "$1.real"
    cat >"$1" <<'SCRIPT'
#!/bin/sh
case " $* " in
*" --extra"* | *" --group"* | *" --all-"* | *" --only-"* | *" --python"* | *" --project"* | *" --directory"*) ;;
" run "*)
    top=$PWD
    while [ -n "$top" ] && [ ! -e "$top/uv.lock" ]; do top=${top%/*}; done
    if (cd "$top/" && [ "$(cksum pyproject.toml uv.lock 2>&1)" = "$(cat .venv/doberman-inputs)" ]) 2>/dev/null; then
        shift
        set -- run --no-sync "$@"
    fi
    ;;
esac
exec "$0.real" "$@"
SCRIPT
    chmod +x "$1"
}

with_uv() {
    provide uv
    if [ -z "${UV_INDEX_URL-}" ] || grep -qF "registry = \"${UV_INDEX_URL%/}" uv.lock || ! grep -q 'registry = ' uv.lock; then
        run uv sync --locked --all-packages $extra_flags $group_flags
    else
        # The lock file names another index than the one that is open. The same files, by their hashes, come from this one.
        run uv export --quiet --frozen --all-packages $extra_flags $group_flags --output-file "$TMPDIR/locked.txt"
        make_virtualenv
        install --no-deps -r "$TMPDIR/locked.txt"
    fi
    spare_uv_run
}

with_poetry() {
    provide poetry
    make_virtualenv
    run poetry install --no-interaction --compile ${extras:+--extras "$(echo $extras | tr , ' ')"} $with_flags
}

with_pip() {
    make_virtualenv
    # A file with hashes cannot share a command with anything that has none.
    [ -z "$requirements" ] || install $requirements
    [ -z "$editable$group_flags$tools" ] || install ${editable:+-e "$editable${extras:+[$extras]}"} $group_flags $tools
}

# A backend that takes the version from git finds a repository with one commit. It is not kept.
if has git; then
    git -c init.defaultBranch=main init --quiet /workspace/source
    git -c user.name=doberman -c user.email=doberman@localhost commit --quiet --allow-empty --message outline
fi
"with_$installer"
