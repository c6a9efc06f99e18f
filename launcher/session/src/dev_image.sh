# shellcheck shell=sh
# Runs as root in a guest. No package here needs an install script, so none is run.

pip install --quiet --no-cache-dir --only-binary :all: --break-system-packages --root-user-action ignore uv

# Debian's npm is slow to start, and its corepack cannot fetch current Yarn from npm's registry. These are the
# releases that go with its Node.
COREPACK_HOME=/tmp/corepack corepack npm@10.9.2 install --global --prefix /usr/local --cache /tmp/npm \
    --ignore-scripts --no-fund npm@10 corepack@0.34
/usr/local/bin/corepack enable --install-directory /usr/local/bin

# Debian's interactive bash runs this, with `--` and the name, for a command that it cannot find.
cat >/usr/lib/command-not-found <<'SCRIPT'
#!/bin/sh
echo "$2: command not found in the image" >&2
if [ "$2" = sudo ]; then
    echo "hint: a session that is started with \`--root\` has it" >&2
else
    echo "hint: on the host, \`doberman image build tools --from dev --package NAME\` adds a Debian package" >&2
fi
exit 127
SCRIPT
chmod +x /usr/lib/command-not-found
