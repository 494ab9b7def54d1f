# Runs a command, and records its output and exit status in the directory $1. If it is killed, it records no status.
dir=$1
shift
"$@" </dev/null >>"$dir/output" 2>&1
status=$?
# After a power cut, a recorded success must not have lost the command's writes.
sync -f /etc /usr /var
echo "$status" >"$dir/status.new" && sync "$dir/status.new" && mv "$dir/status.new" "$dir/status" && sync "$dir"
