# shellcheck shell=bash
# Runs in the guest. It makes each kind of change, and draws each kind of verdict.
sed -i s/two/2/ notes
rm stale
git mv before after
git -c user.name=test -c user.email=test@example.com commit --quiet --message rename
printf '\0\1\2' >binary
printf '#!/bin/sh\n' >tool
chmod +x tool
ln -s notes link
echo note >/workspace/output/note

request() {
    curl --silent --output /dev/null "$@"
}
request http://allowed.test/notes
request http://small.test/notes
request https://broken.test/
request http://unknown.test/wanted
cp .env /workspace/output/copy
request http://allowed.test/held
request --data @.env http://small.test/
