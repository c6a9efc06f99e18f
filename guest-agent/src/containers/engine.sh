# shellcheck shell=sh
# Becomes the first of the named engines that is installed. Its socket is on stdin, and is passed on as systemd would.

exec 3<&0 </dev/null >>/var/log/container-engine.log 2>&1
export LISTEN_PID=$$ LISTEN_FDS=1
for engine do
    command -v "$engine" >/dev/null || continue
    case $engine in
        dockerd) exec dockerd --host fd:// ;;
        podman) exec podman system service --time 0 ;;
    esac
done
exit 127
