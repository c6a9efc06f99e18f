# shellcheck shell=bash
# Makes a small Debian mirror and an image that leads to it. Each step is a function, so that a test can spoil one.
#
# $ARCH is Debian's name for the processor, and $MIRROR the URL of `www`. `kernel` has a vmlinuz and its modules.

export GNUPGHOME=$PWD/gnupg
index=main/binary-$ARCH/Packages.xz

# Debian signs with subkeys.
make_keys() {
    mkdir -m 700 "$GNUPGHOME"
    for name in debian stranger; do
        gpg --quiet --batch --passphrase '' --quick-generate-key "$name" ed25519 cert
        gpg --quiet --batch --passphrase '' --quick-add-key \
            "$(gpg --with-colons --list-keys "$name" | awk -F: '$1 == "fpr" { print $10; exit }')" ed25519 sign
        gpg --export "$name" >"$name.pgp"
    done
}

# make_suite SUITE VERSION PACKAGE
make_suite() {
    local name=linux-image-$2-cloud-$ARCH file=pool/$1.deb
    mkdir -p "www/dists/$1/${index%/*}" www/pool
    cp "$3" "www/$file"
    xz >"www/dists/$1/$index" <<END
Package: $name
Version: $2-1
Filename: $file
Size: $(stat -c %s "$3")
SHA256: $(sha256sum <"$3" | cut -c 1-64)

Package: linux-image-cloud-$ARCH
Version: $2-1
Depends: $name (= $2-1)
END
    release "$1" | sign debian >"www/dists/$1/InRelease"
}

# release SUITE [END]
release() {
    local file=www/dists/$1/$index
    printf 'Codename: %s\nValid-Until: %s\nSHA256:\n' "$1" "$(LC_ALL=C date -u -d "${2:-tomorrow}" '+%a, %d %b %Y %T UTC')"
    echo " $(sha256sum <"$file" | cut -c 1-64) $(stat -c %s "$file") $index"
}

# sign KEY [FLAG...]
sign() {
    gpg --quiet --batch --clearsign --local-user "$@"
}

make_mirror() {
    mkdir -p package/DEBIAN
    printf '%s\n' 'Package: kernel' 'Version: 1' "Architecture: $ARCH" 'Maintainer: none' 'Description: test' >package/DEBIAN/control
    dpkg-deb -Zxz -z0 --build package empty.deb >/dev/null
    cp -R kernel package/boot
    dpkg-deb -Zxz -z0 --build package kernel.deb >/dev/null
    # Only by its numbers is the second the newer.
    make_suite trixie 6.12.9 empty.deb
    make_suite trixie-security 6.12.10 kernel.deb
    cp -R www sound
}

make_image() {
    mkdir -p root/etc/apt/sources.list.d root/usr/share/keyrings
    cp debian.pgp root/usr/share/keyrings
    ln -s debian.pgp root/usr/share/keyrings/link.gpg
    printf '%s\n' 'Types: deb' "URIs: $MIRROR" 'Suites: trixie trixie-backports trixie-security' 'Components: main' \
        'Signed-By: /usr/share/keyrings/link.gpg' >root/etc/apt/sources.list.d/debian.sources
    tar -C root -cf root.tar .
    umoci init --layout layout
    umoci new --image layout:slim
    umoci raw add-layer --image layout:slim root.tar
    tar -C layout -cf debian.tar .
}

# The agent that gpg starts must not outlive the script.
trap 'gpgconf --kill gpg-agent' EXIT
