package delta

import (
	"cmp"
	"io"
)

const (
	pageSize = 4 << 10
	maxPages = 2048
)

// pageCache reads single bytes of the base, the old version that a delta applies to. A memory mapping would do that
// too, but a read error would end the process.
type pageCache struct {
	base *io.SectionReader
	data []byte
	// loaded has, for each page of data, one more than the number of the base's page that it contains.
	loaded [maxPages]int64
	// err is the first read error. The bytes that were returned since then are arbitrary.
	err error
}

func newPageCache(base *io.SectionReader) *pageCache {
	return &pageCache{base: base, data: make([]byte, min(maxPages, base.Size()/pageSize+1)*pageSize)}
}

// at returns the byte at a position, or -1 outside the base.
func (c *pageCache) at(position int64) int {
	if uint64(position) >= uint64(c.base.Size()) {
		return -1
	}
	if page := uint64(position) / pageSize; c.loaded[page%maxPages] != int64(page)+1 {
		c.load(int64(page))
	}
	return int(c.data[uint64(position)%(maxPages*pageSize)])
}

func (c *pageCache) load(page int64) {
	into := c.data[page%maxPages*pageSize:][:min(pageSize, c.base.Size()-page*pageSize)]
	c.err = cmp.Or(c.err, readAt(c.base, into, page*pageSize))
	c.loaded[page%maxPages] = page + 1
}
