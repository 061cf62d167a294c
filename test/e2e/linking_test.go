package e2e

import (
	"bytes"
	"encoding/json"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/cluster-api-lathe/lathe/"

// layout is the table of paths in docs/development.md. Each path is one part of the repository, and a part may import
// only parts in the rows below its own.
var layout = [][]string{
	{"cmd", "test"},
	{"sandbox"},
	{"controller"},
	{"server"},
	{"clients"},
	{"internal"},
	{"proto", "controller/api", "deploy"},
}

func TestProgramsLinkOnlyWhatTheyShould(t *testing.T) {
	t.Parallel()
	const (
		simulators = `govmomi/\S*simulator|lathe/internal/sim/`
		sdks       = `vmware/govmomi|oracle/oci-go-sdk|kubevirt\.io/`
	)
	linked := func(program string) string {
		return string(goList(t, "-deps", "./cmd/"+program))
	}
	assert.Regexp(t, simulators, linked("lathe-sandbox"))
	assert.Regexp(t, sdks, linked("lathe-server"))
	assert.NotRegexp(t, simulators+`|sigs\.k8s\.io/cluster-api`, linked("lathe-server"))
	assert.NotRegexp(t, simulators+"|"+sdks, linked("lathe"))
	assert.NotRegexp(t, simulators+"|"+sdks, linked("lathe-controller"))
}

func TestImportsGoDownTheLayout(t *testing.T) {
	t.Parallel()
	for path, pkg := range listPackages(t) {
		part, row := partOf(t, path)
		for _, imported := range pkg.imports {
			importedPart, importedRow := partOf(t, imported)
			if importedPart != part && importedRow <= row {
				t.Errorf("%s imports %s, but %s/ is not below %s/ in the layout", path, imported, importedPart, part)
			}
		}
	}
}

func TestInternalHoldsOnlyWhatTwoPartsShare(t *testing.T) {
	t.Parallel()
	packages := listPackages(t)
	inProduct := usersOfInternal(t, packages, false)
	withTests := usersOfInternal(t, packages, true)
	require.NotEmpty(t, inProduct)

	for path := range packages {
		if !isUnder(path, "internal") {
			continue
		}
		// A test's import does not make a library shared. Simulators and test helpers exist for tests, so there it counts.
		users := inProduct[path]
		if isUnder(path, "internal/sim") || isUnder(path, "internal/testutil") {
			users = withTests[path]
		}
		if len(users) < 2 {
			t.Errorf("%s is used only by %v; move it to the part that uses it", path, slices.Sorted(maps.Keys(users)))
		}
	}
}

// goPackage lists what a package imports from this module, by paths relative to the repository's root.
type goPackage struct {
	imports     []string
	testImports []string
}

// listPackages returns the module's packages, by their paths relative to the repository's root.
func listPackages(t *testing.T) map[string]goPackage {
	t.Helper()
	output := goList(t, "-tags=guests", "-json=ImportPath,Imports,TestImports,XTestImports", "./...")
	packages := map[string]goPackage{}
	decoder := json.NewDecoder(bytes.NewReader(output))
	for decoder.More() {
		var listed struct {
			ImportPath                         string
			Imports, TestImports, XTestImports []string
		}
		require.NoError(t, decoder.Decode(&listed))
		packages[strings.TrimPrefix(listed.ImportPath, module)] = goPackage{
			imports:     inModule(listed.Imports),
			testImports: inModule(slices.Concat(listed.TestImports, listed.XTestImports)),
		}
	}
	require.Contains(t, packages["cmd/lathe-server"].imports, "server", "go list's output was not understood")
	return packages
}

// usersOfInternal returns, for each package of internal/, the set of parts that import it, either directly or through
// other packages of internal/.
func usersOfInternal(t *testing.T, packages map[string]goPackage, countTests bool) map[string]map[string]bool {
	t.Helper()
	users := map[string]map[string]bool{}
	var visit func(part string, imports []string)
	visit = func(part string, imports []string) {
		for _, imported := range imports {
			if !isUnder(imported, "internal") || users[imported][part] {
				continue
			}
			if users[imported] == nil {
				users[imported] = map[string]bool{}
			}
			users[imported][part] = true
			visit(part, packages[imported].imports)
		}
	}
	for path, pkg := range packages {
		part, _ := partOf(t, path)
		switch {
		case part == "internal":
			// It is no user of itself.
		case countTests:
			visit(part, slices.Concat(pkg.imports, pkg.testImports))
		case part != "test":
			visit(part, pkg.imports)
		}
	}
	return users
}

// partOf returns the longest path of the layout that holds a package, and that path's row.
func partOf(t *testing.T, path string) (part string, row int) {
	t.Helper()
	for i, parts := range layout {
		for _, candidate := range parts {
			if isUnder(path, candidate) && len(candidate) > len(part) {
				part = candidate
				row = i
			}
		}
	}
	require.NotEmpty(t, part, "%s has no place in the layout", path)
	return part, row
}

func isUnder(path, folder string) bool {
	return strings.HasPrefix(path+"/", folder+"/")
}

// inModule keeps the import paths of this module, and makes them relative to the repository's root.
func inModule(importPaths []string) []string {
	var paths []string
	for _, importPath := range importPaths {
		if path, found := strings.CutPrefix(importPath, module); found {
			paths = append(paths, path)
		}
	}
	return paths
}

func goList(t *testing.T, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	command := exec.Command("go", append([]string{"list"}, args...)...)
	command.Dir = root
	command.Stderr = &stderr
	output, err := command.Output()
	require.NoError(t, err, stderr.String())
	return output
}
