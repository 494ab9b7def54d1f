name: yurtadm
version: ${VERSION}
arch: ${ARCH}
section: admin
maintainer: The yurtadm project
description: Turns bare Linux machines into a highly available edge Kubernetes cluster
license: Apache-2.0
contents:
- {src: dist/package/yurtadm, dst: /usr/bin/yurtadm, file_info: {mode: 0755}}
- {src: dist/package/bash, dst: /usr/share/bash-completion/completions/yurtadm}
- {src: dist/package/fish, dst: /usr/share/fish/vendor_completions.d/yurtadm.fish}
- {src: dist/package/zsh, dst: /usr/share/zsh/vendor-completions/_yurtadm, packager: deb}
- {src: dist/package/zsh, dst: /usr/share/zsh/site-functions/_yurtadm, packager: rpm}
- {src: LICENSE, dst: /usr/share/doc/yurtadm/copyright}
