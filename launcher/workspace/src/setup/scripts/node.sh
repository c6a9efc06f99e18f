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

need corepack
mkdir -p "$HOME/.local/bin"
corepack enable --install-directory "$HOME/.local/bin"
grep -q '"packageManager"' package.json || run corepack install --global "$1@$2"

if [ "$1" = pnpm ] && [ -e pnpm-lock.yaml ]; then
    run pnpm install --frozen-lockfile
elif [ "$1" = pnpm ] || [ ! -e yarn.lock ]; then
    run "$1" install
elif [ "$2" = 1 ]; then
    run yarn install --frozen-lockfile --non-interactive --no-progress
else
    run yarn install --immutable
fi
