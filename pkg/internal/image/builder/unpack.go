package builder

import (
	"archive/tar"
	"compress/bzip2"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"strconv"

	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/kubefile"
)

var (
	tarNamePattern   = regexp.MustCompile(`\.(tar(\.(gz|zst|bz2|xz))?|tgz|tbz2|txz)$`)
	bzip2NamePattern = regexp.MustCompile(`\.t?bz2$`)
	xzNamePattern    = regexp.MustCompile(`\.t?xz$`)
)

// shouldUnpack reports whether an input is extracted. As in Docker, ADD extracts a local tar file by default.
func shouldUnpack(l expandedInstruction, source string, in inputFile) (bool, error) {
	if text, given := l.flags["unpack"]; given {
		unpack, err := strconv.ParseBool(text)
		if err != nil {
			return false, fmt.Errorf("--unpack=%s must be true or false", text)
		}
		return unpack && !in.fromDirectory, nil
	}
	return l.Keyword == kubefile.Add && !kubefile.IsURL(source) && !in.fromDirectory && tarNamePattern.MatchString(in.name), nil
}

// unpack adds the files of a tar archive. A link within it becomes a copy of its target.
func (b *build) unpack(ctx context.Context, arch string, in inputFile, to copyDestination) error {
	if xzNamePattern.MatchString(in.name) {
		return errors.New("xz cannot be unpacked: use gzip, zstd or bzip2")
	}
	file, err := in.open()
	if err != nil {
		return err
	}
	defer file.Close()
	var compressed io.Reader = file
	if bzip2NamePattern.MatchString(in.name) {
		compressed = bzip2.NewReader(file)
	}
	decompressed, _, err := container.Decompress(compressed)
	if err != nil {
		return err
	}
	defer decompressed.Close()
	dir, err := newTempDir()
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.extract(ctx, tar.NewReader(decompressed)); err != nil {
		return err
	}
	// A compressed stream's own checksum comes after the end of the tar.
	if _, err := io.Copy(io.Discard, decompressed); err != nil {
		return err
	}
	inputs, err := dir.walk(".", "")
	if err != nil {
		return err
	}
	return b.addFiles(ctx, arch, inputs, to)
}

func (s *tempDir) extract(ctx context.Context, archive *tar.Reader) error {
	for ctx.Err() == nil {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := s.extractEntry(header, archive); err != nil {
			return fmt.Errorf("the entry %q: %w", header.Name, err)
		}
	}
	return ctx.Err()
}

func (s *tempDir) extractEntry(header *tar.Header, body io.Reader) error {
	name := path.Clean(header.Name)
	if !fs.ValidPath(name) {
		return errors.New("it is outside the target directory")
	}
	switch header.Typeflag {
	case tar.TypeDir, tar.TypeXGlobalHeader:
		return nil
	case tar.TypeReg:
		return s.create(name, header.FileInfo().Mode(), func(w io.Writer) error {
			_, err := io.Copy(w, body)
			return err
		})
	case tar.TypeLink, tar.TypeSymlink:
		link, target := s.root.Link, path.Clean(header.Linkname)
		if header.Typeflag == tar.TypeSymlink {
			link, target = s.root.Symlink, path.Join(path.Dir(name), header.Linkname)
		}
		if path.IsAbs(header.Linkname) || !fs.ValidPath(target) {
			return fmt.Errorf("it is a link to %s, which is outside the target directory", header.Linkname)
		}
		if err := s.root.MkdirAll(path.Dir(name), 0o700); err != nil {
			return err
		}
		return link(header.Linkname, name)
	}
	return errors.New("it is not a file, a directory or a link")
}
