.PHONY: guest-packages arm64-packages test-guest test-guests

guest-packages:
	@scripts/install-packages.sh --only e2fsprogs qemu-system-x86

# An arm64 guest's packages are installed on this machine, by running their scripts under qemu-user.
arm64-packages:
	@scripts/install-packages.sh --only arch-test binfmt-support crossbuild-essential-arm64 qemu-system-arm qemu-user-static
	@arch-test arm64 >/dev/null || update-binfmts --enable qemu-aarch64

test-guest: root packages guest-packages images
	$(E2E) -timeout 25m -run '^TestGuestBootsOffline$$'

# CASE is one of the names in test/e2e/guests_test.go.
test-guests: root packages guest-packages $(if $(filter-out arm64,$(CASE)),,arm64-packages)
	$(MAKE) images $(if $(filter-out arm64,$(CASE)),,ARCHES='amd64 arm64')
	$(E2E) -timeout 4h -run '^TestGuests$$/$(if $(CASE),^$(CASE)$$)'
