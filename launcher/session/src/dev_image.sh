# shellcheck shell=sh
# Runs as root in a guest. No package here needs an install script, so none is run.

pip install --quiet --no-cache-dir --only-binary :all: --break-system-packages --root-user-action ignore uv

# Debian's npm is slow to start, and its corepack cannot fetch current Yarn from npm's registry. These are the
# releases that go with its Node.
COREPACK_HOME=/tmp/corepack corepack npm@10.9.2 install --global --prefix /usr/local --cache /tmp/npm \
    --ignore-scripts --no-fund npm@10 corepack@0.34
/usr/local/bin/corepack enable --install-directory /usr/local/bin
