package config

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/cluster-api-lathe/lathe/internal/protofile"
)

// resolvePath resolves a path in the config: `~/` is the home directory, and a relative path starts at the
// config's own directory.
func resolvePath(configPath, name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(configPath), name)
}

func readFile(path string) ([]byte, error) {
	// Opening a pipe would block, and it could not be read a second time.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, protofile.MaxSize+1))
	if err == nil && len(data) > protofile.MaxSize {
		return nil, fmt.Errorf("%s is over the limit of %d bytes", path, protofile.MaxSize)
	}
	return data, err
}
