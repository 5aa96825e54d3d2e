#!/bin/sh
# The one fake CLI of the benchmarks. It plays the file $FEED, or runs the command $PLAY.
case "$1" in
    --version | -v) echo 9.9.9; exit ;;
    exec) cat >/dev/null ;;
    *)
        read -r line
        case "$line" in *control_request*) # claude-agent-sdk greets its CLI first
            id=${line#*\"request_id\"}; id=${id#*\"}; id=${id%%\"*}
            printf '{"type":"control_response","response":{"subtype":"success","request_id":"%s","response":{}}}\n' "$id"
            read -r line ;;
        esac ;;
esac
[ -z "$PLAY" ] || exec $PLAY
exec cat "$FEED"
