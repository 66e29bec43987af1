// Package run tests `limabean run` in the lab, as root and as an ordinary user.
package run
