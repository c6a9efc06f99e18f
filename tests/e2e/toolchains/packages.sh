# shellcheck shell=bash
# Makes a registry with the package `pebble` in the current directory, for the client $1. It runs in a guest.
set -euo pipefail

case $1 in
go)
    mkdir -p example.com/pebble/@v ~/example.com/pebble@v1.0.0
    versions=$PWD/example.com/pebble/@v
    echo v1.0.0 >"$versions/list"
    echo '{"Version": "v1.0.0"}' >"$versions/v1.0.0.info"
    echo 'module example.com/pebble' | tee "$versions/v1.0.0.mod" >~/example.com/pebble@v1.0.0/go.mod
    echo 'package pebble' >~/example.com/pebble@v1.0.0/pebble.go
    cd && python3 -c 'import glob, sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as archive:
    for name in glob.glob("example.com/*/*"): archive.write(name)' "$versions/v1.0.0.zip"
    ;;
maven)
    for artifact in parent:pom pebble:jar; do
        name=${artifact%:*}
        mkdir -p "rocks/$name/1.0"
        echo "<project><modelVersion>4.0.0</modelVersion><groupId>rocks</groupId><artifactId>$name</artifactId>
            <version>1.0</version><packaging>${artifact#*:}</packaging></project>" >"rocks/$name/1.0/$name-1.0.pom"
    done
    python3 -m zipfile -c rocks/pebble/1.0/pebble-1.0.jar /etc/hostname
    for file in rocks/*/1.0/*; do sha1sum <"$file" | cut -c 1-40 >"$file.sha1"; done
    ;;
bundler)
    mkdir -p gems info quick/Marshal.4.8 ~/pebble/bin
    echo 'puts "pebble"' >~/pebble/bin/pebble
    ruby -rrubygems/package -rzlib -rdigest -e '
        registry = Dir.pwd
        spec = Gem::Specification.new("pebble", "1.0") { |it| it.summary = "Pebble"; it.authors = ["test"]; it.executables = ["pebble"] }
        Dir.chdir(File.expand_path("~/pebble")) { Gem::Package.build(spec, true, false, "#{registry}/gems/pebble-1.0.gem") }
        File.write("info/pebble", "---\n1.0 |checksum:#{Digest::SHA256.file("gems/pebble-1.0.gem")}\n")
        File.write("versions", "created_at: 2020-01-01T00:00:00Z\n---\npebble 1.0 #{Digest::MD5.file("info/pebble")}\n")
        File.binwrite("quick/Marshal.4.8/pebble-1.0.gemspec.rz", Zlib.deflate(Marshal.dump(spec)))'
    ;;
esac
