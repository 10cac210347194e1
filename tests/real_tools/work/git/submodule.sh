exec 2>&1
export GIT_ALLOW_PROTOCOL=file

git init -qb main library
(cd library && commit version one)
git init -qb main app
(cd app && git submodule -q add ../library && git commit -qm library)

git clone -q --recurse-submodules app copy
echo "checked out: $(<copy/library/version)"
(cd library && commit version two)
cd copy
git submodule -q update --remote
echo "updated: $(<library/version)"
git submodule status
git submodule foreach 'git log --format=%s'
