// Package e2e runs bin/yurtadm against lab hosts, as a user would. Its tests need root, the images
// in dist and the build tag e2e: run them with make test and make test-full.
package e2e
