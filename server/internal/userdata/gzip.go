package userdata

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
)

const maxUnzipped = 4 << 20

var errBadGzip = errors.New("the data is a damaged gzip file")

// IsGzip reports whether data starts as a gzip file does.
func IsGzip(data []byte) bool { return bytes.HasPrefix(data, []byte{0x1f, 0x8b}) }

// Gunzip decompresses data, up to a limit. Its errors never quote the data.
func Gunzip(data []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, errBadGzip
	}
	plain, err := io.ReadAll(io.LimitReader(reader, maxUnzipped+1))
	if err != nil {
		return nil, errBadGzip
	}
	if len(plain) > maxUnzipped {
		return nil, fmt.Errorf("the data is over the limit of %d MiB once unzipped", maxUnzipped>>20)
	}
	return plain, nil
}

// Gzip compresses data.
func Gzip(data []byte) ([]byte, error) {
	var out bytes.Buffer
	writer := gzip.NewWriter(&out)
	if _, err := writer.Write(data); err != nil {
		return nil, err
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}
