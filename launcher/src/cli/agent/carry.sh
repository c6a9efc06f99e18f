# shellcheck shell=sh
# Takes an earlier session's commits from the bundle on stdin, and checks out the commit $1. No file changes.

bundle=$(mktemp)
trap 'rm -f "$bundle"' EXIT
cat >"$bundle"
git bundle unbundle "$bundle" | while read -r commit name; do
    case $name in
    refs/heads/* | refs/tags/*) git update-ref "$name" "$commit" ;;
    esac
done

if [ "$(git rev-parse --quiet --verify HEAD)" != "$1" ]; then
    branch=$(git for-each-ref --count=1 --points-at="$1" --format='%(refname)' refs/heads)
    if [ -n "$branch" ]; then
        git symbolic-ref HEAD "$branch"
    else
        git update-ref --no-deref HEAD "$1"
    fi
fi
# A refresh would open each file, sealed ones too.
git reset --quiet --no-refresh
