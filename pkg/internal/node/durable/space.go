//go:build unix

package durable

import "syscall"

// MaxTempFileSize returns how many bytes a temporary file in dir may have. It is a quarter of the free space, because etcd
// and the pods may use the same disk.
func MaxTempFileSize(dir string) (int64, error) {
	var stat syscall.Statfs_t
	if err := syscall.Statfs(dir, &stat); err != nil {
		return 0, err
	}
	return int64(stat.Bavail * uint64(stat.Bsize) / 4), nil
}
