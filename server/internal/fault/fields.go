package fault

import (
	"fmt"
	"strings"
)

// Field is one bad field.
type Field struct {
	// Path uses the proto's field names, as in "spec.vsphere.interfaces[1].network".
	Path    string
	Problem string
}

// Fields collects bad fields, so that a caller learns of them all at once.
type Fields []Field

// Add notes a problem with the field at path.
func (f *Fields) Add(path, format string, args ...any) {
	*f = append(*f, Field{Path: path, Problem: fmt.Sprintf(format, args...)})
}

// Err returns an error that names every field, or nil if there are none.
func (f Fields) Err(reason Reason) error {
	if len(f) == 0 {
		return nil
	}
	problems := make([]string, len(f))
	for i, field := range f {
		problems[i] = field.Path + ": " + field.Problem
	}
	err := New(reason, "%s", strings.Join(problems, "; "))
	err.Fields = f
	return err
}

// Invalid returns an error about one field.
func Invalid(reason Reason, path, format string, args ...any) error {
	var fields Fields
	fields.Add(path, format, args...)
	return fields.Err(reason)
}

// Under returns the fields with their paths moved below parent.
func (f Fields) Under(parent string) Fields {
	moved := make(Fields, len(f))
	for i, field := range f {
		moved[i] = Field{Path: strings.TrimSuffix(parent+"."+field.Path, "."), Problem: field.Problem}
	}
	return moved
}
