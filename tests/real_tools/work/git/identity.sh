# With these fixed, the same work gives the same commit ids.
for role in AUTHOR COMMITTER; do
    export "GIT_${role}_NAME=Zoë" "GIT_${role}_EMAIL=zoe@example.com"
    export "GIT_${role}_DATE=2020-01-01T00:00:00Z"
done

# commit FILE TEXT: the text is also the subject.
commit() {
    echo "$2" >"$1"
    git add "$1"
    git commit -qm "$2"
}
export -f commit
