#!/bin/sh
# Usage: lfs clean|smudge
#
# Git's filter for Git LFS, in an image that lacks git-lfs. It keeps objects where git-lfs does, and fetches
# none: a pointer whose object is missing stays a pointer.
set -eu

VERSION='version https://git-lfs.github.com/spec/v1'
MAX_POINTER_BYTES=1024

repository=$(git rev-parse --git-common-dir)
input=$(mktemp)
trap 'rm -f "$input"' EXIT
cat >"$input"
size=$(wc -c <"$input")

is_pointer() {
    [ "$size" -lt "$MAX_POINTER_BYTES" ] && [ "$(head -n 1 "$input")" = "$VERSION" ]
}

object_of() {
    echo "$1" | sed -E 's|^(..)(..)|lfs/objects/\1/\2/&|'
}

if [ "$1" = smudge ] && is_pointer; then
    object=$repository/$(object_of "$(sed -nE 's/^oid sha256:([0-9a-f]{64})$/\1/p' "$input")")
    if [ -f "$object" ]; then cat "$object"; else cat "$input"; fi
elif [ "$1" = clean ] && [ "$size" -gt 0 ] && ! is_pointer; then
    id=$(sha256sum <"$input" | cut -c -64)
    object=$repository/$(object_of "$id")
    # In a read-only workspace nothing can be committed, so the pointer is enough.
    if [ ! -f "$object" ] && [ -w "$repository" ]; then
        mkdir -p "${object%/*}"
        mv "$input" "$object"
    fi
    printf '%s\noid sha256:%s\nsize %d\n' "$VERSION" "$id" "$size"
else
    cat "$input"
fi
