#!/bin/sh
# Fakes systemctl: a unit is active while it has a file in /test/active.
for unit; do :; done
case $1 in
show) if [ -e "/test/active/$unit" ]; then echo active; else echo inactive; fi ;;
stop) /bin/rm -f "/test/active/$unit" ;;
daemon-reload | reset-failed) ;;
*) exit 1 ;;
esac
