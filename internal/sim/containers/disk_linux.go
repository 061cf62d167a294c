package containers

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
)

// diskSize is the most that a guest can write. It is held in memory, and only as it is used.
const diskSize = "4g"

var versionInName = regexp.MustCompile(`v1\.\d+\.\d+`)

// disk is a tmpfs with all that a guest has written, and an overlay of that on the image.
type disk struct {
	dir, machineName string
	// logStart is where this disk's part of the boot log begins. An earlier machine of the name printed what is before.
	logStart int64
}

func (d *disk) root() string     { return filepath.Join(d.dir, "root") }
func (d *disk) platform() string { return filepath.Join(d.dir, "platform") }

// volume is the directory that is mounted at /var/lib/<name> in the guest.
func (d *disk) volume(name string) string { return filepath.Join(d.dir, name) }

// volumes are kept out of the overlay, since containerd makes overlays of its own and the kubelet measures its disk.
var volumes = []string{"containerd", "kubelet"}

func newDisk(dir, imageDir string, machine guest.Machine) (*disk, error) {
	layer, err := versionLayer(imageDir, machine.Image)
	if err != nil {
		return nil, err
	}
	if err := makeSearchableDir(dir); err != nil {
		return nil, err
	}
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=711,size="+diskSize); err != nil {
		return nil, fmt.Errorf("mounting a disk: %w", err)
	}
	d := &disk{dir: dir, machineName: machine.Name}
	if err := d.mountRoot(layer, filepath.Join(imageDir, "layers/common"), filepath.Join(imageDir, "debian")); err != nil {
		return nil, errors.Join(err, d.remove())
	}
	return d, nil
}

// versionLayer returns the layer with the version of Kubernetes that an image's name asks for.
func versionLayer(imageDir, name string) (string, error) {
	layers := filepath.Join(imageDir, "layers")
	versions, err := fs.Glob(os.DirFS(layers), "v*")
	if err != nil || len(versions) == 0 {
		return "", errors.New("there is no guest image: run `make guest-image`")
	}
	wanted := versionInName.FindString(name)
	if wanted == "" {
		wanted = slices.MaxFunc(versions, func(a, b string) int {
			order, _ := version.MustParse(a).Compare(b) // The Makefile names the layers by version.
			return order
		})
	}
	if !slices.Contains(versions, wanted) {
		return "", fmt.Errorf("image %s asks for Kubernetes %s, and the guest image has only %v", name, wanted, versions)
	}
	return filepath.Join(layers, wanted), nil
}

// mountRoot takes the image's layers with the topmost first.
func (d *disk) mountRoot(layers ...string) error {
	for _, name := range append([]string{"root", "upper", "work", "platform"}, volumes...) {
		if err := makeGuestDir(filepath.Join(d.dir, name)); err != nil {
			return err
		}
	}
	// The links keep a comma or a colon in the checkout's path out of the mount's options.
	lower := ""
	for i, layer := range layers {
		link := filepath.Join(d.dir, fmt.Sprint("layer", i))
		if err := os.Symlink(layer, link); err != nil {
			return err
		}
		lower += ":" + link
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%s/work", lower[1:], d.dir, d.dir)
	if err := unix.Mount("overlay", d.root(), "overlay", 0, options); err != nil {
		return fmt.Errorf("mounting the guest image: %w", err)
	}
	return nil
}

// makeGuestDir makes a directory that belongs to a guest's root.
func makeGuestDir(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err := os.Chmod(dir, 0o755); err != nil { //nolint:gosec // The usual mode of a system's directories.
		return err
	}
	return os.Chown(dir, firstHostID, firstHostID)
}

// setData replaces the files that the guest sees at /platform. Each file changes in one step.
func (d *disk) setData(data guest.Data) error {
	files := map[string][]byte{"cloud.cfg": fmt.Appendf(nil, "datasource_list: [%s, None]\n", data.Source)}
	maps.Copy(files, data.Files)
	root, err := os.OpenRoot(d.platform())
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	for path, content := range files {
		if err := root.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := root.WriteFile(".new", content, 0o600); err != nil {
			return err
		}
		if err := root.Lchown(".new", firstHostID, firstHostID); err != nil {
			return err
		}
		if err := root.Rename(".new", path); err != nil {
			return err
		}
	}
	return fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		_, wanted := files[path]
		switch {
		case err != nil, wanted:
			return err
		case entry.IsDir():
			return root.Lchown(path, firstHostID, firstHostID)
		}
		return root.Remove(path)
	})
}

func (d *disk) remove() error {
	// This takes the overlay below it along.
	if err := unix.Unmount(d.dir, unix.MNT_DETACH); err != nil {
		return err
	}
	return os.Remove(d.dir)
}
