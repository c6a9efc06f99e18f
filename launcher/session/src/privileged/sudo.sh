#!/bin/sh
# Stands in for sudo, for root, in an image that lacks it. Installing the package replaces it.

refuse() {
    echo "sudo: $1" >&2
    echo "hint: the image has only doberman's stand-in; as root, \`apt-get install sudo\` brings the real one" >&2
    exit 1
}

user=root shell=
while [ $# -gt 0 ]; do
    case $1 in
        --) shift; break ;;
        --user) user=${2-}; shift ;;
        --user=*) user=${1#*=} ;;
        --login) shell=login ;;
        --shell) shell=plain ;;
        --preserve-env* | --set-home | --non-interactive | --stdin) ;;
        -[EHknSv]) ;;
        -i) shell=login ;;
        -s) shell=plain ;;
        -u) user=${2-}; shift ;;
        -u*) user=${1#-u} ;;
        -[EHknSvis]?*)
            # Several in one word.
            rest=${1#-?} first=${1%"${1#-?}"}
            shift
            set -- "$first" "-$rest" "$@"
            continue ;;
        -*) refuse "the option $1 is not supported" ;;
        *) break ;;
    esac
    shift
done

[ "$(id -u)" = 0 ] || refuse "only root may use it"
entry=$(getent passwd "${user#\#}") || { echo "sudo: unknown user $user" >&2; exit 1; }
IFS=: read -r name _ uid gid _ home _ <<ENTRY
$entry
ENTRY

if [ "$shell" = login ]; then
    cd "$home" || true
fi
if [ $# = 0 ]; then
    [ -n "$shell" ] || exit 0
    set -- "$(command -v bash || echo sh)"
fi
export SUDO_USER=root SUDO_UID=0 SUDO_GID=0
if [ "$uid" = 0 ]; then
    exec env "$@"
fi
exec setpriv --reuid "$uid" --regid "$gid" --init-groups env HOME="$home" USER="$name" LOGNAME="$name" "$@"
