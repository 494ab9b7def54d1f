// Package image tests bin/yurtadm's image commands and the images in dist against real tools: a
// registry, cosign and qemu. It needs no hosts. `make test-images` and `make test-images-full` run it.
package image
