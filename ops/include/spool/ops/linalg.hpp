// Dense linear algebra.
#pragma once
