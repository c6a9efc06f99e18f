# shellcheck shell=sh
# Asks the image's client $1 for its registries, in a guest with no network. Prints lines of a key and a value.
# A client that prints its default nowhere is made to fail, and names it then.

has() {
    command -v "$1" >/dev/null
}

first_url() {
    grep -o 'https\{0,1\}://[^ )]*' | head -n 1
}

ask_npm() {
    ! has corepack || echo "corepack $(command -v corepack)"
    if has npm; then
        # With a prefix, npm would not find the image's own settings.
        echo "registry $(env -u NPM_CONFIG_PREFIX npm config get registry --no-update-notifier)"
    elif has corepack; then
        echo "registry $(env -u COREPACK_NPM_REGISTRY corepack npm@10.0.0 2>&1 | first_url | sed 's,/npm[/;].*,,')"
    fi
    if has yarn && ! readlink "$(command -v yarn)" | grep -q corepack; then
        echo "yarn $(yarn config get registry)"
    elif has corepack; then
        env -u COREPACK_NPM_REGISTRY corepack yarn@1.0.0 2>&1 | first_url | sed -n 's,\(.*\)/yarn/-/.*,yarn \1,p'
    fi
}

ask_pip() {
    for pip in pip3 pip; do
        has "$pip" || continue
        echo "index $(COLUMNS=500 "$pip" download --help | sed -n '/--index-url <url>/,$p' | first_url)"
        return
    done
    ! has uv || echo "index $(echo six | UV_HTTP_RETRIES=0 uv pip compile --no-cache - 2>&1 | first_url | sed 's,/six/.*,,')"
}

ask_cargo() {
    has cargo || return
    printf '%s\n' '[package]' 'name = "probe"' 'version = "0.0.0"' '[lib]' 'path = "lib.rs"' \
        '[dependencies]' 'itoa = "1"' >Cargo.toml
    echo "index $(CARGO_NET_RETRY=0 cargo generate-lockfile 2>&1 | first_url | sed 's,config\.json.*,,')"
}

ask_apt() {
    # shellcheck disable=SC2016  # These are apt's variables.
    ! has apt-get || apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' | sort -u
}

ask_go() {
    has go || return
    echo "language go"
    echo "GOPROXY $(go env GOPROXY)"
    echo "GOSUMDB $(go env GOSUMDB)"
}

ask_maven() {
    ! has java || echo "language java"
    ! has mvn || echo "central $(mvn --batch-mode --offline probe:probe:1:probe 2>&1 | grep 'offline mode' | first_url)"
}

ask_gradle() {
    ! has java || echo "language java"
    has gradle || return
    : >settings.gradle
    printf '%s\n' 'println "central " + repositories.mavenCentral().url' \
        'println "plugins " + repositories.gradlePluginPortal().url' >build.gradle
    gradle --quiet --offline --no-daemon help | grep -e '^central ' -e '^plugins '
}

ask_bundler() {
    has ruby || return
    echo "language ruby"
    ruby -e 'Gem.sources.each { |source| puts "source #{source}" }'
    # Bundler may keep the index of a source on another host.
    ruby -rbundler -rbundler/fetcher -rbundler/vendored_uri -e '
        Gem.sources.each do |source|
            fetcher = Bundler::Fetcher::Base.allocate
            fetcher.instance_variable_set(:@remote, Struct.new(:uri).new(Gem::Source.new(source).uri))
            puts "index #{fetcher.fetch_uri}"
        end'
}

cd "$(mktemp -d)" || exit
# A login must not reach the host's store.
"ask_$1" | sed 's,://[^/ ]*@,://,'
