# Shared by the scripts that build the guest image.

# A guest's root is this user of the host. firstHostID in internal/sim/containers has the same number.
first_host_id=1000000000

# shift_owners DIR gives each file the owner that a guest's user namespace shows as its present one.
shift_owners() {
	local setuid owner mode path
	# chown clears these bits.
	setuid=$(find "$1" -type f -perm /6000 -printf '%m %p\n')
	for owner in $(find "$1" -printf '%U:%G\n' | sort -u); do
		chown -hR --from="$owner" "$((first_host_id + ${owner%:*})):$((first_host_id + ${owner#*:}))" "$1"
	done
	while read -r mode path; do
		[ -z "$path" ] || chmod "$mode" "$path"
	done <<<"$setuid"
}

# start_afresh OUT removes OUT, and leaves OUT.new empty. OUT goes in one step, since make would take a half-deleted
# directory for a current one.
start_afresh() {
	rm -rf "$1.new"
	[ ! -e "$1" ] || mv "$1" "$1.new"
	rm -rf "$1.new"
	mkdir "$1.new"
}

# isolate runs the calling script again in mount and PID namespaces of its own, so that nothing it starts outlives it.
isolate() {
	[ $$ = 1 ] || exec unshare --mount --pid --fork --kill-child --mount-proc "$0" "$@"
}
