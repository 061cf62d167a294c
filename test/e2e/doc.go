// Package e2e runs the built programs as separate processes. It has only tests.
package e2e
