# firewalld_rules prints firewalld's rules, without yurtadm's own and without the zones' interfaces and state.
firewalld_rules() {
	{ firewall-cmd "$@" --list-all-zones; firewall-cmd "$@" --direct --get-all-rules; } | sed '/^yurtadm/,/^$/d; /^ *interfaces:/d; s/ (.*)$//; s/ yurtadm\b//; s/ *$//; /^$/d'
}
firewalld_has_runtime_rules() { [ "$(firewalld_rules)" != "$(firewalld_rules --permanent)" ]; }
