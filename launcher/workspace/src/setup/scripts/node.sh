# shellcheck shell=sh
# $1 is npm, pnpm or yarn. $2 is the version to take if the project names none.

if [ "$1" = npm ]; then
    need npm
    if [ -e package-lock.json ] || [ -e npm-shrinkwrap.json ]; then
        run npm ci
    else
        run npm install --no-package-lock
    fi
    exit
fi

# corepack would fetch a Yarn only to start the project's own, and npm's registry lacks some versions.
prefer_own_yarn() {
    rm -f "$HOME/.local/bin/yarn"
    cat >"$HOME/.local/bin/yarn" <<'SCRIPT'
#!/bin/sh
top=$PWD
while [ -n "$top" ] && [ ! -e "$top/.yarnrc.yml" ]; do top=${top%/*}; done
own=$(sed -n 's/^yarnPath: *//p' "$top/.yarnrc.yml" 2>/dev/null | tr -d "\"'\r")
[ ! -f "$top/$own" ] || exec node "$top/$own" "$@"
exec corepack yarn "$@"
SCRIPT
    chmod +x "$HOME/.local/bin/yarn"
}

need corepack
mkdir -p "$HOME/.local/bin"
has pnpm || corepack enable --install-directory "$HOME/.local/bin"
if [ "$1" = yarn ] && grep -qs '^yarnPath:' .yarnrc.yml; then
    prefer_own_yarn
elif ! grep -q '"packageManager"' package.json; then
    run corepack install --global "$1@$2"
fi

if [ "$1" = pnpm ] && [ -e pnpm-lock.yaml ]; then
    run pnpm install --frozen-lockfile
elif [ "$1" = pnpm ] || [ ! -e yarn.lock ]; then
    run "$1" install
elif [ "$2" = 1 ]; then
    run yarn install --frozen-lockfile --non-interactive --no-progress
else
    run yarn install --immutable
fi
